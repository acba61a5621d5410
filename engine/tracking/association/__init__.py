"""Many unlabelled targets in clutter: scans of detections into tracks."""

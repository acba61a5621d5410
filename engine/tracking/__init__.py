"""IMM-EKF tracking, one track a key."""

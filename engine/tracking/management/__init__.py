"""Track management: admission, initiation, life and sensor consistency."""

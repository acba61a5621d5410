"""What every kind shares: the inbox, time, history, silence, estimates and alarms."""

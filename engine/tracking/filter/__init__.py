"""The IMM-EKF: mix, predict, update and combine."""

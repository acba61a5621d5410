"""From messages as people send them to the numbers that an estimator takes."""

"""Each message's time is decided here, once, before an estimator uses it. docs/time.md gives the rules."""

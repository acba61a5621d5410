"""Sequential Bayes, one belief a key."""

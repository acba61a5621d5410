class KalmixError(Exception):
    """Its message is all that a user needs, so it is shown with no traceback."""

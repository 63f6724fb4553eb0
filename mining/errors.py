"""Errors that are the user's to fix."""


class InputError(ValueError):
    """Bad input. The message names the cause, and the command line prints it without a traceback."""

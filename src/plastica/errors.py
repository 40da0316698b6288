"""The one error that means "the input is wrong, not the program"."""


class InputError(ValueError):
    """Bad data, a bad recipe or a bad argument. The message is one line: the cause, then the remedy."""

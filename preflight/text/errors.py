"""The one error that is the user's to mend."""


class InputError(Exception):
    """Bad usage or input: shown as one line, with exit status 2."""

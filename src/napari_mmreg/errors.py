"""The two exceptions that callers are meant to catch."""


class InputError(ValueError):
    """Input that cannot be used. The message is one line that names the input, the cause and the way out."""


class Cancelled(Exception):
    """The caller's cancellation token was set."""

"""The two exceptions that callers are meant to catch."""


class InputError(ValueError):
    """Input that cannot be used. The message is one line that names the input, the cause and the way out."""


class Cancelled(Exception):
    """The caller's cancellation token was set."""


def cause_of(error: BaseException) -> str:
    """One line about a failure, for the user."""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    text = " ".join(str(error).split())
    return text if isinstance(error, InputError) else f"{type(error).__name__}: {text}"

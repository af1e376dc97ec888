"""The library's errors as exceptions."""


class Error(RuntimeError):
    """A call failed. The text is the library's message."""

    status = "internal"
    """The status's name in fp8d.h, such as "not_found"."""
    outcome_unknown = False
    """Whether part of the batch may have taken effect. If not, it is safe to try again."""


class InvalidError(Error, ValueError):
    """The request or its arguments make no sense."""


class NotFoundError(Error, LookupError):
    """There is no tensor, recipe or file of that name."""


class UnavailableError(Error, ConnectionError):
    """There is no such server or device, or the link broke."""


class DeadlineError(Error, TimeoutError):
    """The call ran past its timeout."""


class StateLostError(Error):
    """The daemon has lost changes that it had acknowledged to this client. The call has not run."""


_CLASSES: dict[str, type[Error]] = {
    "invalid": InvalidError,
    "not_found": NotFoundError,
    "unavailable": UnavailableError,
    "deadline": DeadlineError,
    "state_lost": StateLostError,
}


def make_error(status: str, outcome_unknown: bool, message: str) -> Error:
    error = _CLASSES.get(status, Error)(message)
    error.status = status
    error.outcome_unknown = outcome_unknown
    return error

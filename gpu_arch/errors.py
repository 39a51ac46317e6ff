"""Errors that are reported to the user as one line, without a traceback."""

import os

#: The messages of these errors name code. Any other may quote data, such as a URL's password.
_ERRORS_IN_CODE = (AttributeError, ImportError, NameError, TypeError)


class GpuArchError(Exception):
    """The job could not be done. The message names the cause and the remedy."""


class InputError(GpuArchError):
    """Something that the user typed or configured makes no sense."""


class DamagedError(GpuArchError):
    """A file is truncated, corrupt, or larger than anything real."""


class FetchError(GpuArchError):
    """A server did not deliver. `status` is its HTTP status, if it gave one."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


def describe(error: BaseException) -> str:
    """Describe any error without secrets. An unexpected one gets its place in the code."""
    if isinstance(error, GpuArchError):
        return str(error)
    text = type(error).__name__
    if isinstance(error, _ERRORS_IN_CODE):
        text += f": {error}"

    origin = error.__traceback__
    if not origin:
        return text
    while origin.tb_next:
        origin = origin.tb_next
    folder, filename = os.path.split(origin.tb_frame.f_code.co_filename)
    path = os.path.join(os.path.basename(folder), filename)
    return f"{text} (at {path}:{origin.tb_lineno})"

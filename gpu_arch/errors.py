"""Errors that are reported to the user as one line, without a traceback."""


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

"""The exception tree, which the light client defines so that both raise the same classes."""

from firetower_client.errors import (
    ConflictError,
    FiretowerError,
    ForbiddenError,
    InvalidInputError,
    NotFoundError,
    OverloadedError,
    TooLargeError,
    UnauthorizedError,
    UnavailableError,
    WaitTimeoutError,
)

__all__ = [
    "ConflictError",
    "FiretowerError",
    "ForbiddenError",
    "InvalidInputError",
    "NotFoundError",
    "OverloadedError",
    "TooLargeError",
    "UnauthorizedError",
    "UnavailableError",
    "WaitTimeoutError",
    "fault_text",
]


def fault_text(error: Exception) -> str:
    """For a stored result. Other libraries' messages may quote rows, so only their kind is kept."""
    return str(error)[:300] if isinstance(error, FiretowerError) else type(error).__name__

"""The one exception tree. Each class carries the HTTP status that the service answers with."""

from typing import Any, ClassVar


class FiretowerError(Exception):
    """Base of everything that Firetower raises on purpose. The message names the mend."""

    status: ClassVar[int] = 500
    title: ClassVar[str] = "Internal error"
    retry_after: float | None = None
    """Seconds that the service asked the client to wait."""
    problem: dict[str, Any] | None = None
    """The service's whole reply (RFC 9457), if the error came from there."""


class UnauthorizedError(FiretowerError):
    status = 401
    title = "Missing or unknown token"


class ForbiddenError(FiretowerError):
    status = 403
    title = "The token does not allow this"


class NotFoundError(FiretowerError, LookupError):
    status = 404
    title = "Not found"


class ConflictError(FiretowerError):
    status = 409
    title = "Conflict with what is stored"


class TooLargeError(FiretowerError):
    status = 413
    title = "Too large"


class InvalidInputError(FiretowerError, ValueError):
    status = 422
    title = "Invalid input"


class OverloadedError(FiretowerError):
    """Nothing was stored. Sending the same request again a little later is safe."""

    status = 429
    title = "Too busy"


class UnavailableError(FiretowerError):
    """The service or its database cannot be reached. Sending the same request again is safe."""

    status = 503
    title = "Unavailable"


class WaitTimeoutError(FiretowerError, TimeoutError):
    """Workers did not catch up in time. What was logged is stored all the same."""

    status = 504
    title = "Workers have not caught up"

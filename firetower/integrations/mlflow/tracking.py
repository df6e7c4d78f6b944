"""The operator's tracking server, over its REST API.

MLflow's client would fetch files from whichever host or path a model version names. This asks the
one configured server for them, and follows no redirect.
"""

import os
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

import httpx
import orjson

from firetower.contract.errors import FiretowerError, NotFoundError, TooLargeError
from firetower.integrations.mlflow.uris import Alias

TIMEOUT_SECONDS = 10.0
DOWNLOAD_SECONDS = 120.0
MOST_DOCUMENT_BYTES = 1 << 20
_API = "api/2.0/mlflow/"


class TrackingError(FiretowerError):
    """The server is away, or does not answer as MLflow does."""


class ModelVersion(NamedTuple):
    name: str
    version: str
    tags: dict[str, str]


class TrackingServer:
    """Credentials are in the URL, or in the variables that MLflow's own client reads."""

    def __init__(self, url: str) -> None:
        user, password, token = (
            os.environ.get(f"MLFLOW_TRACKING_{name}") for name in ("USERNAME", "PASSWORD", "TOKEN")
        )
        self._http = httpx.Client(
            base_url=url,
            auth=(user, password) if user and password else None,
            headers={"Authorization": f"Bearer {token}"} if token else None,
            timeout=TIMEOUT_SECONDS,
        )

    def close(self) -> None:
        self._http.close()

    def aliased(self, alias: Alias) -> ModelVersion:
        return self._version("registered-models/alias", alias._asdict())

    def version(self, name: str, version: str) -> ModelVersion:
        return self._version("model-versions/get", {"name": name, "version": version})

    def file(self, model: ModelVersion, path: str, most_bytes: int) -> bytes | None:
        query = {"name": model.name, "version": model.version, "path": path}
        route = "model-versions/get-artifact"
        try:
            return self._call("GET", route, most_bytes, DOWNLOAD_SECONDS, params=query)
        except NotFoundError:
            return None
        except TooLargeError:
            raise TooLargeError(f"Its file {path} is over {most_bytes:,} bytes.") from None

    def set_tags(self, model: ModelVersion, tags: Mapping[str, str | None]) -> None:
        """Writes only those that differ. None removes a tag."""
        for key, value in tags.items():
            tag = {"name": model.name, "version": model.version, "key": key}
            if value is None and key in model.tags:
                self._call("DELETE", _API + "model-versions/delete-tag", json=tag)
            elif value != model.tags.get(key):
                self._call("POST", _API + "model-versions/set-tag", json={**tag, "value": value})

    def _version(self, route: str, query: dict[str, str]) -> ModelVersion:
        reply = self._call("GET", _API + route, params=query)
        try:
            found = orjson.loads(reply)["model_version"]
            tags = {tag["key"]: tag.get("value", "") for tag in found.get("tags", [])}
            return ModelVersion(query["name"], str(int(found["version"])), tags)
        except (ValueError, LookupError, TypeError):
            raise TrackingError(
                "FIRETOWER_MLFLOW_TRACKING_URI does not answer as an MLflow server does."
            ) from None

    def _call(
        self,
        method: str,
        route: str,
        most_bytes: int = MOST_DOCUMENT_BYTES,
        seconds: float = TIMEOUT_SECONDS,
        **parts: Any,
    ) -> bytes:
        deadline, content = time.monotonic() + seconds, bytearray()
        try:
            with self._http.stream(method, route, **parts) as reply:
                for chunk in reply.iter_bytes():
                    content += chunk
                    if len(content) > most_bytes:
                        raise TooLargeError(f"MLflow's answer is over {most_bytes:,} bytes.")
                    if time.monotonic() > deadline:
                        raise TrackingError(f"MLflow's answer took over {seconds:g} s.")
        except httpx.HTTPError as error:
            # Its message may hold the URL, and that a password.
            raise TrackingError(
                f"MLflow does not answer at FIRETOWER_MLFLOW_TRACKING_URI ({type(error).__name__})."
            ) from None
        if not reply.is_success:
            raise _refusal(reply.status_code, bytes(content))
        return bytes(content)


def _refusal(status: int, content: bytes) -> FiretowerError:
    try:
        problem = orjson.loads(content)
        code, message = problem["error_code"], str(problem["message"])[:300]
    except (ValueError, LookupError, TypeError):
        code, message = None, "check FIRETOWER_MLFLOW_TRACKING_URI"
    if code == "RESOURCE_DOES_NOT_EXIST":
        return NotFoundError(f"MLflow says: {message}")
    if status in (401, 403):
        message = "check the credentials, and that MLFLOW_SERVER_ALLOWED_HOSTS lists this address"
    return TrackingError(f"MLflow answered {status}: {message.rstrip('.')}.")

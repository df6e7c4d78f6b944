"""MLflow through its own client, with the user's settings, credentials and trust."""

from __future__ import annotations

import io
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from firetower.contract.errors import FiretowerError, InvalidInputError
from firetower.contract.settings.options import Options
from firetower.integrations.mlflow.uris import (
    FOLDER,
    OPTIONS_FILE,
    REFERENCE_FILES,
    Alias,
    version_uri,
)

if TYPE_CHECKING:
    from firetower.tables.reader import Table

FLAVORS = ("sklearn", "lightgbm", "xgboost")
# By default its client tries an absent server for four minutes.
_UNLESS_SET = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2", "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "0"}


class LoggedModel(NamedTuple):
    uri: str
    """With any alias resolved."""
    estimator: Any
    reference: bytes | None
    options: bytes | None


def load_model(uri: str) -> LoggedModel:
    """Loading a model can run its code, as it does with MLflow's own `load_model`."""
    with _mlflow(f"load {uri}") as mlflow, tempfile.TemporaryDirectory() as scratch:
        uri = _resolved(mlflow, uri)
        folder = Path(mlflow.artifacts.download_artifacts(uri, dst_path=scratch))
        flavors = mlflow.models.Model.load(str(folder)).flavors
        flavor = next((name for name in FLAVORS if name in flavors), None)
        if flavor is None:
            raise InvalidInputError(
                f"{uri} has none of the flavors {', '.join(FLAVORS)}. Register it without an "
                "estimator, and log its scores."
            )
        estimator = import_module(f"mlflow.{flavor}").load_model(str(folder))
        beside = {file.name: file.read_bytes() for file in (folder / FOLDER).glob("*.*")}
    reference = next((beside[name] for name in REFERENCE_FILES if name in beside), None)
    return LoggedModel(uri, estimator, reference, beside.get(OPTIONS_FILE))


def log_reference(model_uri: str, reference: Table, **options: Any) -> None:
    """Log held-out rows and Firetower's options beside a model, so that it can be followed.

    `model_uri` is the one that `log_model` returned, or that of a registered version.
    """
    from firetower.tables.formats.arrays import is_sparse
    from firetower.tables.reader import read_reference
    from firetower.trees.export import export

    parsed, table = Options.parse(options), io.BytesIO()
    if is_sparse(reference):
        # Parquet has no absent entries, and only the model knows whether they are 0 or missing.
        frame = export(load_model(model_uri).estimator, reference, parsed).reference
    else:
        frame = read_reference(reference, parsed)
    frame.write_parquet(table)
    with _mlflow(f"log beside {model_uri}") as mlflow, tempfile.TemporaryDirectory() as scratch:
        from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
        from mlflow.store.artifact.models_artifact_repo import ModelsArtifactRepository

        # A run's URI leads to its logged model, whose files lie elsewhere.
        model_id = mlflow.models.get_model_info(model_uri).model_id
        uri = f"models:/{model_id}" if model_id and model_uri.startswith("runs:") else model_uri
        if uri.startswith("models:"):
            uri = ModelsArtifactRepository.get_underlying_uri(uri)
        # In this order, because a follower takes the reference as the sign that all is there.
        files = {
            OPTIONS_FILE: parsed.model_dump_json(exclude_unset=True, indent=2).encode(),
            REFERENCE_FILES[0]: table.getvalue(),
        }
        for name, content in files.items():
            (file := Path(scratch, name)).write_bytes(content)
            get_artifact_repository(uri).log_artifact(str(file), FOLDER)


def _resolved(mlflow: Any, uri: str) -> str:
    if (alias := Alias.find(uri)) is None:
        return uri
    found = mlflow.MlflowClient().get_model_version_by_alias(alias.name, alias.alias)
    return version_uri(alias.name, str(found.version))


@contextmanager
def _mlflow(purpose: str) -> Iterator[Any]:
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    added = {name: value for name, value in _UNLESS_SET.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield import_module("mlflow")
    except FiretowerError:
        raise
    except Exception as error:
        raise InvalidInputError(
            f"Cannot {purpose} ({type(error).__name__}: {error}). Check MLFLOW_TRACKING_URI, and "
            "that the libraries that the model was trained with are installed."
        ) from error
    finally:
        for name in added:
            os.environ.pop(name, None)

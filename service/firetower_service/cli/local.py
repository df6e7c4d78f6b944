"""What runs on the user's side: loading an estimator, and monitoring without a server."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from firetower.contract.errors import InvalidInputError
from firetower.integrations.mlflow.uris import is_model_uri
from firetower.integrations.mlflow.user_side import load_model
from firetower_service.cli.output import warn

if TYPE_CHECKING:
    from firetower.monitor import Monitor


def local_monitor(
    reference: Path, estimator: Path | None, options: Path | None, flags: dict[str, Any]
) -> "Monitor":
    from firetower.monitor import Monitor

    monitor = Monitor(reference, load_estimator(estimator), options=options, **flags)
    warn(monitor.warnings)
    return monitor


def model_uri(estimator: Path | None) -> str | None:
    return estimator.as_posix() if estimator and is_model_uri(estimator.as_posix()) else None


def load_estimator(path: Path | None) -> Any:
    if path is None:
        return None
    if uri := model_uri(path):
        return load_model(uri).estimator
    import joblib

    # A pipeline may name transformers from the user's own modules, as under `python train.py`.
    sys.path.append(str(Path.cwd()))
    try:
        return joblib.load(path)
    except OSError as error:
        raise InvalidInputError(f"Cannot read {path}: {error.strerror or error}.") from None
    except Exception as error:
        raise InvalidInputError(
            f"Cannot load an estimator from {path} ({type(error).__name__}: {error}). Save it with "
            "joblib.dump, and run this where the libraries that it was trained with are installed."
        ) from None

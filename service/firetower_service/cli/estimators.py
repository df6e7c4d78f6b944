"""Loading an estimator, on the user's side."""

import sys
from pathlib import Path
from typing import Any

from firetower.contract.errors import InvalidInputError


def load_estimator(path: Path | None) -> Any:
    if path is None:
        return None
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

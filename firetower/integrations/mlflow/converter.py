"""The process that loads a stored model. `importing.convert` lays its folder out."""

import os
import sys
from pathlib import Path

from firetower.contract.errors import FiretowerError
from firetower.contract.settings.options import Options
from firetower.integrations.mlflow.safe_loading import LOADERS
from firetower.tables.reader import read_table
from firetower.trees.export import export_model


def main(form: str) -> None:
    if sys.platform != "win32":
        os.nice(10)
    try:
        options = Options.model_validate_json(Path("options").read_bytes())
        estimator = LOADERS[form](Path("model").read_bytes())
        exported = export_model(estimator, read_table("reference"), options)
        Path("trees").write_bytes(exported.to_bytes())
    except FiretowerError as error:
        _refuse(str(error))
    except ModuleNotFoundError as error:
        _refuse(f"It needs the package {error.name}, which the workers lack.")
    except Exception as error:
        _refuse(f"Loading it failed with {type(error).__name__}: {str(error)[:200]}.")


def _refuse(reason: str) -> None:
    Path("refusal").write_bytes(reason[:1000].encode(errors="replace"))


if __name__ == "__main__":
    main(sys.argv[1])

"""The methods of `Model` that save its logs."""

import os
from pathlib import Path

from firetower.client.parameters import Instant, period
from firetower.client.predictions import PredictionMethods

# The service reads the range once before it sends the first byte.
_TIMEOUT = 900.0


class ExportMethods(PredictionMethods):
    """The file appears only once it is whole."""

    def export(
        self, path: str | os.PathLike[str], start: Instant | None = None, end: Instant | None = None
    ) -> Path:
        """Write the predictions, with the labels that stand, as Parquet that `log` takes back."""
        return self._download("/predictions.parquet", Path(path), start, end)

    def export_labels(
        self, path: str | os.PathLike[str], start: Instant | None = None, end: Instant | None = None
    ) -> Path:
        """Write every label that the model was sent as Parquet that `log_labels` takes back."""
        return self._download("/labels.parquet", Path(path), start, end)

    def _download(self, route: str, path: Path, start: Instant | None, end: Instant | None) -> Path:
        timeout = max(self._connection.timeout, _TIMEOUT)
        self._request("GET", route, period(start, end), into=path, timeout=timeout)
        return path

"""Remedies as the service keeps them."""

from collections.abc import Callable
from datetime import datetime
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Self

from pydantic import PrivateAttr

from firetower.contract.errors import InvalidInputError
from firetower.contract.results.remedies import Remedies, Remedy

if TYPE_CHECKING:
    import polars as pl

Download = Callable[[str | PathLike[str], str | None], object]
"""Writes to a path the training rows of the option with a name, or else the advised ones."""


class StoredRemedies(Remedies):
    id: int
    """Of the job that computed them."""
    model: str
    version: str
    computed_at: datetime

    _download: Download | None = PrivateAttr(None)

    def downloading_with(self, download: Download) -> Self:
        self._download = download
        return self

    def training_rows(self, remedy: Remedy | None = None) -> "pl.DataFrame":
        import polars as pl

        with TemporaryDirectory() as folder:
            self.save_training_rows(file := Path(folder, "rows.parquet"), remedy)
            return pl.read_parquet(file.read_bytes())

    def save_training_rows(self, path: str | PathLike[str], remedy: Remedy | None = None) -> None:
        """As Parquet: all of them, however few the remedies were tried on."""
        if self._download is None:
            raise InvalidInputError("This copy of the result has no access to the rows.")
        self._download(path, remedy.name if remedy else None)

"""The commands that save a log or a review."""

from pathlib import Path
from typing import Annotated

import typer

from firetower.contract.errors import InvalidInputError
from firetower_service.cli.output import note
from firetower_service.cli.parameters import End, Name, Start, Url, Version, connect


def export(
    model: Name,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The Parquet file to write.")],
    labels: Annotated[
        bool, typer.Option("--labels", help="Write every label that the model was sent instead.")
    ] = False,
    start: Start = None,
    end: End = None,
    version: Version = None,
    url: Url = None,
) -> None:
    """Write a version's predictions, with their labels, to a file that `log` takes back."""
    if file.suffix.lower() in (".csv", ".tsv", ".json", ".jsonl", ".xlsx", ".gz"):
        raise InvalidInputError(f"An export is Parquet. Name it {file.with_suffix('.parquet')}.")
    handle = connect(url).model(model, version)
    write = handle.export_labels if labels else handle.export
    note(f"Wrote {write(file, start, end)}.")


def review(
    model: Name,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The HTML file to write.")],
    start: Start = None,
    end: End = None,
    url: Url = None,
) -> None:
    """Write a period's figures, incidents and changes, of all versions, as a file to print."""
    if file.suffix.lower() == ".pdf":
        raise InvalidInputError(
            f"A review is HTML. Name it {file.with_suffix('.html')}, and print it from a browser."
        )
    note(f"Wrote {connect(url).model(model).save_review(file, start, end)}.")

"""Commands that drop rows: by their age, or by their ids."""

from pathlib import Path
from typing import Annotated

import typer

from firetower.contract.errors import InvalidInputError
from firetower.contract.settings.retention import Retention
from firetower.formatting import days
from firetower_service.cli.output import say, show_json
from firetower_service.cli.parameters import AsJson, Name, Url, Yes, connect


def retention(
    model: Name,
    duration: Annotated[
        str | None,
        typer.Argument(metavar="DURATION", help="Such as 90d, or off. Left out, it is shown."),
    ] = None,
    yes: Yes = False,
    url: Url = None,
) -> None:
    """Show or set how long a model's raw features are kept. The history of figures stays."""
    handle = connect(url).model(model)
    kept = handle.status().retention
    if duration is not None:
        wanted = None if duration.lower() == "off" else duration
        new = Retention.parse({"retention": wanted}).retention
        if new and (kept is None or new < kept) and not yes:
            question = f"Drop the features of {model}'s predictions after {days(new)}, for good?"
            typer.confirm(question, abort=True, err=True)
        kept = handle.set_retention(new).retention
    say(f"{model} keeps raw features for {'good' if kept is None else days(kept)}.")


def erase(
    model: Name,
    ids: Annotated[
        list[str] | None, typer.Argument(metavar="[ID]...", help="Ids of predictions.")
    ] = None,
    file: Annotated[Path | None, typer.Option(help="A table with the id columns.")] = None,
    yes: Yes = False,
    as_json: AsJson = False,
    url: Url = None,
) -> None:
    """Remove predictions and their labels from every version, and never store those ids again."""
    if bool(ids) == bool(file):
        raise InvalidInputError("Name the ids, or a table of them with --file.")
    handle = connect(url).model(model)
    if not yes:
        what = f"{len(ids):,} id(s)" if ids else "every id in the table"
        typer.confirm(f"Erase {what} from {model}, for good?", abort=True, err=True)
    erased = handle.erase(ids or file)
    if as_json:
        show_json(erased.to_dict())
    else:
        say(
            f"Erased {erased.predictions:,} prediction(s), {erased.labels:,} label(s) and "
            f"{erased.reference_rows:,} reference row(s)."
        )

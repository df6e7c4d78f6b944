"""The command that shows who changed what."""

from typing import Annotated

import typer

from firetower_service.cli.output import say, show_json, show_table
from firetower_service.cli.parameters import AsJson, End, Start, Url, connect


def audit_log(
    model: Annotated[
        str | None, typer.Argument(metavar="MODEL", help="Left out, the whole service's.")
    ] = None,
    action: Annotated[str | None, typer.Option(help="Such as edit_settings.")] = None,
    actor: Annotated[str | None, typer.Option(help="A token's or a person's name.")] = None,
    start: Start = None,
    end: End = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Only the newest so many.")] = None,
    as_json: AsJson = False,
    url: Url = None,
) -> None:
    """Show who changed, acknowledged, exported or erased what, the newest first."""
    from firetower_service.audit_text import changes_of

    client = connect(url)
    read = client.audit_log if model is None else client.model(model).audit_log
    entries = read(action=action, actor=actor, start=start, end=end, limit=limit)
    if as_json:
        show_json({"entries": [entry.to_dict() for entry in entries]})
        return
    if not entries:
        say("No entry.")
        return
    rows = (
        [
            f"{entry.at:%Y-%m-%d %H:%M:%S}",
            entry.actor,
            entry.action,
            " ".join(filter(None, (entry.model, entry.version, entry.subject))),
            "\n".join(
                f"{name}: {' -> '.join(side for side in sides if side is not None)}"
                for name, *sides in changes_of(entry)
            ),
        ]
        for entry in entries
    )
    show_table(["At (UTC)", "Actor", "Action", "Of", "Change"], rows)

"""Commands for maintenance windows."""

from datetime import datetime
from typing import Annotated

import typer

from firetower.contract.errors import InvalidInputError
from firetower_service.cli.output import say, show_json, show_table
from firetower_service.cli.parameters import AsJson, Url, connect

app = typer.Typer(help="Hold messages back for a while.", no_args_is_help=True)

Text = str | None
Model = Annotated[Text, typer.Argument(metavar="[MODEL]", help="The model's name.")]


@app.command()
def start(
    model: Model = None,
    all_models: Annotated[bool, typer.Option("--all-models", help="Instead of MODEL.")] = False,
    duration: Annotated[Text, typer.Option("--for", help="How long, such as 2h.")] = None,
    end: Annotated[Text, typer.Option(help="Instead of --for; without a zone it is UTC.")] = None,
    start: Annotated[Text, typer.Option(help="When it begins, if not now.")] = None,
    version: Annotated[Text, typer.Option(help="One version, instead of all.")] = None,
    kind: Annotated[list[str] | None, typer.Option(help="A kind of incident; repeatable.")] = None,
    subject: Annotated[Text, typer.Option(help="One subject, such as a feature.")] = None,
    rule: Annotated[Text, typer.Option(help="Short for --kind rule --subject NAME.")] = None,
    author: Annotated[Text, typer.Option(help="Who to ask, if not the token's name.")] = None,
    note: Annotated[str, typer.Option(help="What is being done.", show_default=False)] = "",
    as_json: AsJson = False,
    url: Url = None,
) -> None:
    """Start or schedule a window. What is still open at its end is announced then."""
    if all_models == (model is not None):
        raise InvalidInputError("Name a model, or give --all-models.")
    if rule is not None and (kind or subject):
        raise InvalidInputError("--rule stands for --kind and --subject. Leave those out.")
    kinds = [part.strip() for given in kind or () for part in given.split(",")]
    window = connect(url).start_maintenance(
        model,
        duration=duration,
        start=start,
        end=end,
        version=version,
        kinds=kinds if rule is None else ["rule"],
        subject=subject if rule is None else rule,
        author=author,
        note=note,
    )
    if as_json:
        show_json(window.to_dict())
    else:
        span = f"from {_time(window.start)} to {_time(window.end)} UTC"
        say(f"Window {window.id} holds back messages on {window.scope}, {span}.")


@app.command("list")
def list_windows(
    model: Model = None,
    ended: Annotated[bool, typer.Option("--ended", help="Those that have ended too.")] = False,
    as_json: AsJson = False,
    url: Url = None,
) -> None:
    """List the windows that are active or scheduled."""
    windows = connect(url).maintenance_windows(model, ended=ended)
    if as_json:
        show_json({"windows": [window.to_dict() for window in windows]})
    elif not windows:
        say("No maintenance windows.")
    else:
        show_table(
            ["Id", "State", "Scope", "Start (UTC)", "End (UTC)", "Author", "Note"],
            (
                [w.id, w.state, w.scope, _time(w.start), _time(w.end), w.author, w.note]
                for w in windows
            ),
        )


@app.command()
def end(
    id: Annotated[int, typer.Argument(metavar="ID", help="The window's id.")], url: Url = None
) -> None:
    """End a window now, or cancel one that has not begun."""
    window = connect(url).end_maintenance(id)
    say(f"Window {window.id} ended at {_time(window.end)} UTC.")


def _time(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M}"

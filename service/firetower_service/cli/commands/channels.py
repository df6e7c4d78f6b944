"""Commands for the operator's channels."""

from typing import Annotated

import typer

from firetower.contract.errors import NotFoundError
from firetower_service.cli.output import say, show_json, show_table
from firetower_service.cli.parameters import AsJson, Url, connect

app = typer.Typer(help="List and test the channels that messages go to.", no_args_is_help=True)

_NONE = "There are no channels. The operator names them in FIRETOWER_CHANNELS."


@app.command("list")
def list_channels(as_json: AsJson = False, url: Url = None) -> None:
    """List the channels and their health, without their addresses."""
    channels = connect(url).channels()
    if as_json:
        show_json({"channels": [channel.to_dict() for channel in channels]})
    elif not channels:
        say(_NONE)
    else:
        show_table(
            ["Name", "Kind", "Default for", "Waiting", "Delivered", "Given up", "State"],
            (
                [
                    *(each.name, each.kind, ", ".join(each.default_for) or "-"),
                    *(each.backlog, each.delivered, each.given_up),
                    f"{each.state}: {each.error}" if each.error else each.state,
                ]
                for each in channels
            ),
        )


@app.command("test")
def send_test_message(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[CHANNEL]...", help="Left out, all.")
    ] = None,
    as_json: AsJson = False,
    url: Url = None,
) -> None:
    """Send a test message, and exit with 1 unless it arrives. PagerDuty's resolves at once."""
    client, results = connect(url), []
    if not (names := names or [channel.name for channel in client.channels()]):
        raise NotFoundError(_NONE)
    for name in names:
        results.append(result := client.test_channel(name))
        if not as_json:
            say(f"{name}: {'delivered' if result.delivered else f'NOT delivered: {result.error}'}.")
    if as_json:
        show_json({"tests": [result.to_dict() for result in results]})
    if not all(result.delivered for result in results):
        raise typer.Exit(1)

"""The `firetower` command. Commands import what they need when they run, to keep --help quick."""

import typer

from firetower.contract.errors import FiretowerError
from firetower_service.cli import processes
from firetower_service.cli.output import fail

app = typer.Typer(
    help="Drift, calibration, fairness and an explanation for every prediction of a model.",
    no_args_is_help=True,
    add_completion=False,
    # Tracebacks with local variables would show tokens.
    pretty_exceptions_enable=False,
)
for _command in (processes.serve, processes.worker):
    app.command()(_command)


def main() -> None:
    try:
        app(prog_name="firetower")
    except FiretowerError as error:
        fail(error)

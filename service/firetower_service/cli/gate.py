"""What the commands with `--fail-on worse` share: its flags, JUnit output and the exit code."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated

import typer

from firetower.contract.errors import FiretowerError, InvalidInputError
from firetower.contract.results.gate import DEFAULT_ROWS, FailOn, GateOptions, Verdict
from firetower_service.cli.junit import error_xml, verdict_xml
from firetower_service.cli.output import FAILED_EXIT_CODE, write_file

FailOnWorse = Annotated[
    FailOn | None,
    typer.Option(help=f"Exit with {FAILED_EXIT_CODE} unless the new version passes the gate."),
]
Margin = Annotated[
    float | None,
    typer.Option(help="How much worse may pass: 0.01 of ROC AUC, or a share of 0.02 of RMSE."),
]
LatestRows = Annotated[
    int | None,
    typer.Option(
        "--rows", help=f"The latest labelled rows to judge: {DEFAULT_ROWS:,}, or all of a file."
    ),
]
JUnit = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Also write the verdict as JUnit XML.")
]


class GateRun:
    """One command's use of the gate."""

    def __init__(self, suite: str, junit: Path | None) -> None:
        self._suite, self._junit = f"firetower.{suite}", junit

    @contextmanager
    def asking(self, fail_on: str | None, margin: float | None, rows: int | None) -> Iterator[None]:
        """An error is written too, so that CI never shows the file of an earlier run."""
        if self._junit and not fail_on:
            raise InvalidInputError("--junit needs --fail-on worse.")
        try:
            GateOptions.given(fail_on, margin, rows)
            yield
        except FiretowerError as error:
            with suppress(InvalidInputError):
                self._write(error_xml(self._suite, error))
            raise

    def conclude(self, verdict: Verdict | None) -> None:
        self._write(verdict_xml(self._suite, [] if verdict is None else verdict.criteria))
        if verdict is not None and not verdict.passed:
            raise typer.Exit(FAILED_EXIT_CODE)

    def _write(self, document: bytes) -> None:
        if self._junit:
            with suppress(OSError):  # writing then says what is wrong
                self._junit.parent.mkdir(parents=True, exist_ok=True)
            write_file(self._junit, document)

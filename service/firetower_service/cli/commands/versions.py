"""Commands that register and manage versions."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from firetower.contract.errors import InvalidInputError
from firetower.contract.results.gate import GateFailedError, Verdict
from firetower.contract.settings.options import EDITABLE_OPTIONS, Options
from firetower_service.cli.gate import FailOnWorse, GateRun, JUnit, LatestRows, Margin
from firetower_service.cli.local import load_estimator, model_uri
from firetower_service.cli.option_flags import option_flags, options_from
from firetower_service.cli.output import note, say, show_json, show_table, warn
from firetower_service.cli.parameters import (
    AsJson,
    End,
    EstimatorFile,
    Name,
    OptionsFile,
    Start,
    Url,
    Version,
    Yes,
    connect,
)
from firetower_service.cli.views.comparison import show_verdict

if TYPE_CHECKING:
    from firetower.contract.models import VersionInfo

NamedVersion = Annotated[str, typer.Argument(metavar="VERSION", help="The version.")]


@option_flags()
def register(
    model: Name,
    file: Annotated[
        Path | None, typer.Argument(metavar="FILE", help="The reference: held-out rows.")
    ] = None,
    reference: Annotated[Path | None, typer.Option(help="The same as FILE.")] = None,
    estimator: EstimatorFile = None,
    version: Annotated[str | None, typer.Option(help="Its name, if not the next number.")] = None,
    options: OptionsFile = None,
    as_json: AsJson = False,
    url: Url = None,
    **flags: Any,
) -> None:
    """Register a version of a model, with a table that shows what is normal."""
    uri = model_uri(estimator)
    if (file and reference) or not (file or reference or uri):
        raise InvalidInputError("Name one reference: firetower register MODEL FILE.")
    client = connect(url)
    given = options_from(flags)
    info = client.register(
        model,
        file or reference,
        uri or load_estimator(estimator),
        version=version,
        options=options,
        **given,
    ).info()
    if as_json:
        show_json(info.to_dict())
        return
    warn(info.warnings)
    schema = info.columns
    say(f"Registered {_state(info)}, with {info.reference_rows:,} reference rows.")
    if schema.task == "binary":
        say(f"Task: binary, and the positive class is {schema.class_names[1]}.")
    elif schema.task:
        say(f"Task: {schema.task}.")
    for kind in ("numeric", "categorical", "text", "vector"):
        if names := [column.name for column in schema.features if column.kind == kind]:
            rest = f" and {len(names) - 30:,} more" if len(names) > 30 else ""
            say(f"{kind.capitalize()} features: {', '.join(names[:30])}{rest}.")
    own = schema.options
    for title, names in (("Metrics", [*own.metrics]), ("Rules", [rule.name for rule in own.rules])):
        if names:
            say(f"{title}: {', '.join(names)}.")
    if info.explains:
        say("Every prediction will be explained.")
    elif info.surrogate:
        say(f"Explanations come from a surrogate, which {info.surrogate.statement}.")
    else:
        say("There are no exact explanations. A worker fits a surrogate if the scores allow it.")


def models(as_json: AsJson = False, url: Url = None) -> None:
    """List the models and their versions."""
    listed = connect(url).models()
    if as_json:
        show_json({"models": [model.to_dict() for model in listed]})
    elif not listed:
        say("No model is registered yet. `firetower register` adds one.")
    else:
        show_table(
            ["Model", "Version", "State", "Default"],
            (
                [model.name, version, state, "yes" if version == model.default_version else ""]
                for model in listed
                for version, state in model.versions.items()
            ),
        )


def promote(
    model: Name,
    version: NamedVersion,
    fail_on: FailOnWorse = None,
    margin: Margin = None,
    rows: LatestRows = None,
    junit: JUnit = None,
    as_json: AsJson = False,
    url: Url = None,
) -> None:
    """Make a version the default, which takes the requests that name none."""
    run, handle = GateRun(model, junit), connect(url).model(model, version)
    verdict: Verdict | None
    with run.asking(fail_on, margin, rows):
        try:
            info = handle.promote(fail_on=fail_on, margin=margin, rows=rows)
            warn([info.lost_alerts] if info.lost_alerts else [])
            verdict, document, outcome = info.verdict, info.to_dict(), f"Promoted {_state(info)}."
        except GateFailedError as refusal:
            verdict = refusal.verdict
            document = {"verdict": verdict.to_dict()}
            outcome = f"Version {version} was not promoted, and {verdict.a} is still the default."
    if as_json:
        show_json(document)
    else:
        if verdict is not None:
            warn(verdict.warnings)
            show_verdict(verdict)
        say(outcome)
    run.conclude(verdict)


def shadow(model: Name, version: NamedVersion, url: Url = None) -> None:
    """Keep monitoring a version, and never page for it."""
    say(f"Changed {_state(connect(url).model(model, version).shadow())}.")


def retire(model: Name, version: NamedVersion, url: Url = None) -> None:
    """Take a version out of service. It keeps its history and still takes labels."""
    say(f"Changed {_state(connect(url).model(model, version).retire())}.")


@option_flags(EDITABLE_OPTIONS)
def settings(
    model: Name,
    version: Version = None,
    options: OptionsFile = None,
    unset: Annotated[
        list[str] | None, typer.Option(help="An option to return to its default; repeatable.")
    ] = None,
    correct_history: Annotated[
        bool,
        typer.Option(
            "--correct-history", help="The settings given held for the rows already logged too."
        ),
    ] = False,
    as_json: AsJson = False,
    url: Url = None,
    **flags: Any,
) -> None:
    """Show a version's settings, or change them from now on."""
    from firetower.contract.settings_file.sources import gather_options

    given = gather_options(options, options_from(flags), model, version)
    written_version = given.pop("version", None)
    handle = connect(url).model(model, written_version if version is None else version)
    current, wanted = handle.info().columns.options, Options.parse(given)
    # The file that registered the version also holds the options that cannot change.
    changes = {
        name: given[name]
        for name in given
        if getattr(wanted, name) != getattr(current, name)
        or (correct_history and name in EDITABLE_OPTIONS)
    }
    changes |= {name.replace("-", "_"): None for name in unset or []}
    if changes:
        info = handle.edit(correct_history=correct_history, **changes)
        current, last = info.columns.options, info.edits[-1] if info.edits else None
        if last and not correct_history and changes.keys() & last.changes.keys():
            note(
                f"The {last.rows_before:,} rows logged so far keep the settings that they had. To "
                "change them too, repeat this with --correct-history."
            )
    values = current.model_dump(mode="json", include=set(EDITABLE_OPTIONS))
    if as_json:
        show_json(values)
    else:
        show_table(
            ["Setting", "Value"],
            ([name, json.dumps(value, ensure_ascii=False)] for name, value in values.items()),
        )


def baseline(
    model: Name, start: Start = None, end: End = None, version: Version = None, url: Url = None
) -> None:
    """Adopt the rows logged in a period as the new normal. History stays."""
    info = connect(url).model(model, version).adopt_baseline(start, end)
    warn(info.warnings)
    say(f"{_state(info)} now has baseline {info.baseline}, of {info.reference_rows:,} rows.")


def delete(
    model: Name,
    version: Annotated[str | None, typer.Option(help="Delete this version alone.")] = None,
    yes: Yes = False,
    url: Url = None,
) -> None:
    """Delete a model, or one version, with all that was logged to it."""
    handle = connect(url).model(model, version)
    what = f"every version of {model}" if version is None else f"{model} version {version!r}"
    if not yes:
        typer.confirm(f"Delete {what}, with all predictions, for good?", abort=True, err=True)
    handle.delete()
    say(f"Deleted {what}.")


def _state(info: "VersionInfo") -> str:
    return f"{info.model} version {info.version} ({info.state}{', default' * info.default})"

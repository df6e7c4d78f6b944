"""Remedies, for reading."""

import textwrap

from firetower.contract.results.advice import StoredRemedies
from firetower.contract.results.remedies import Remedies
from firetower_service.cli.output import figure, heading, say, show_table
from firetower_service.remedy_text import FIGURE_TITLES, option_text, retraining_text, share_text


def show_remedies(found: Remedies) -> None:
    say(textwrap.fill(found.summary, 100))
    if len(found.options) > 1:
        tested = f", tried on {found.test_rows:,} later labelled rows" if found.test_rows else ""
        heading(f"Options{tested}")
        show_options(found)
        say(f"With the model kept, it is {figure(found.loss)}. Brackets hold 95% intervals.")
    if found.changed_at:
        say(f"The model's errors changed at about {found.changed_at:%Y-%m-%d %H:%M} UTC.")
    if found.retrain.reason not in found.summary:
        say(textwrap.fill(retraining_text(found.retrain), 100))
    for action, reason in found.skipped.items():
        if reason not in found.summary:
            say(f"Not tried: {action.replace('_', ' ')}. {reason}")
    if isinstance(found, StoredRemedies):
        say(f"This is job {found.id}, of version {found.version}.")


def show_options(found: Remedies) -> None:
    show_table(
        ["Remedy", f"{FIGURE_TITLES[found.figure]} falls by", "As a share", ""],
        (
            [
                option_text(option),
                figure(option.gain) if option.action != "keep" else "-",
                share_text(option) if option.action != "keep" else "-",
                "best" if option.name == found.best.name else "",
            ]
            for option in found.options
        ),
    )

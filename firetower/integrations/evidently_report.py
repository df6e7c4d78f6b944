"""Evidently's drift and quality report, as one page that needs no network.

Importing Evidently takes seconds and reseeds NumPy, so only a job's own process calls this.
"""

import html
import os
import re
import warnings
from collections.abc import Sequence

import numpy as np
import polars as pl

from firetower.checks.baseline import Baseline
from firetower.contract.errors import FiretowerError
from firetower.contract.settings.schema import Schema
from firetower.tables.decisions import complete
from firetower.tables.problems import listing
from firetower.tables.rows import Rows
from firetower.tables.sampling import drawn

MOST_ROWS = 10_000
MOST_FEATURES = 50
MOST_CATEGORIES = 50
CONTENT_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; "
    "img-src data: blob:; font-src data:; base-uri 'none'; form-action 'none'"
)
# Its cards need about 1,100 pixels, and in a narrower window would hide what does not fit.
_SCROLLING = (
    "<style>[id^=root_] { min-width: 1200px } .MuiCard-root { overflow-x: auto !important }</style>"
)
_LONGEST_TEXT = 200
_DATA_LINE = re.compile(r"^ *var (?:additional_graphs_)?metric_[0-9a-f]{32} = .*$", re.MULTILINE)
# What Plotly or Markdown would read as a tag or a link gets a character that only looks alike.
_MARKUP = {r"<([A-Za-z/!])": "\N{FULLWIDTH LESS-THAN SIGN}$1", r"\]\(": "]\N{WORD JOINER}("}


def render(baseline: Baseline, rows: Rows, title: str, first: Sequence[str] = ()) -> bytes:
    """`first` names features that must not be among those left out."""
    schema, reference = baseline.schema, drawn(baseline.reference, MOST_ROWS)
    names = sorted(rows.features.columns, key=lambda name: name not in first)
    sides = [
        [own.features.get_column(name) for name in names[:MOST_FEATURES]] + _output(own, schema)
        for own in (baseline.scored(reference), rows)
    ]
    pairs = [_prepared(*pair) for pair in zip(*sides, strict=True)]
    unfit = [pair[0].name for pair in pairs if not all(map(_can_be_binned, pair))]
    notes = [
        f"It compares {len(rows):,} logged rows with {len(reference):,} of the reference. Each "
        f"side is a uniform sample if it had more than {MOST_ROWS:,}.",
        "The tests, thresholds and verdicts on this page are Evidently's own. They open no "
        "incident, and can disagree with Firetower's.",
    ]
    if len(names) > MOST_FEATURES:
        notes.append(f"It shows {MOST_FEATURES} of the {len(names):,} features.")
    if schema.weight:
        notes.append("Evidently ignores the sampling weights.")
    if left_out := [name for name in unfit if name in names]:
        notes.append(
            f"Left out, because one side has no values that it can bin: {listing(left_out)}."
        )
    usable = [pair for pair in pairs if pair[0].name not in unfit]
    if not usable:
        raise FiretowerError("No column has values both in the period and in the reference.")
    return _framed(_evidently_page(usable), title, notes).encode()


def with_heading(page: bytes, heading: str) -> bytes:
    """A stored page with this HTML at its top. One from an earlier release lacks the style."""
    return page.replace(b"<body>", f"<body>{_SCROLLING}{heading}".encode(), 1)


def _output(rows: Rows, schema: Schema) -> list[pl.Series]:
    if schema.task == "regression":
        return [rows.facts["output"].alias(schema.prediction)]
    if schema.task == "binary" and schema.score:
        return [rows.facts["output"].alias(schema.score[0])]
    if schema.task == "multiclass":  # a row with only scores decides on its likeliest class
        decided = complete(rows, schema).facts["prediction"].cast(pl.UInt32)
        return [pl.Series(schema.classes).gather(decided).alias(schema.prediction)]
    return [rows.facts["decision"].alias(schema.prediction)]


def _prepared(reference: pl.Series, current: pl.Series) -> tuple[pl.Series, pl.Series]:
    both, value = pl.concat([reference, current]).alias("value"), pl.col("value")
    if both.dtype == pl.String:
        counts = both.drop_nulls().value_counts().sort("count", "value", descending=True)
        common = value.is_in(counts["value"].head(MOST_CATEGORIES).to_list()) | value.is_null()
        kept = pl.when(common).then(value.str.slice(0, _LONGEST_TEXT)).otherwise(pl.lit("(other)"))
        both = _inert(both.to_frame().select(kept).to_series())
    else:
        both = both.to_frame().select(pl.when(value.is_finite()).then(value)).to_series()
    both = both.alias(reference.name)
    return both[: len(reference)], both[len(reference) :]


def _can_be_binned(values: pl.Series) -> bool:
    """One column whose range is lost in rounding would fail the whole report."""
    present = values.drop_nulls().to_numpy()
    if values.dtype == pl.String or not len(present):
        return len(present) > 0
    low, high = float(present.min()), float(present.max())
    return 1e-13 * max(abs(low), abs(high)) < (high - low or 1) < np.inf


def _inert(text: pl.Series) -> pl.Series:
    for pattern, replacement in _MARKUP.items():
        text = text.str.replace_all(pattern, replacement)
    return text


def _evidently_page(pairs: Sequence[tuple[pl.Series, pl.Series]]) -> str:
    os.environ["DO_NOT_TRACK"] = "1"
    import pandas as pd
    from evidently import DataDefinition, Dataset, Report
    from evidently.presets import DataDriftPreset, DataSummaryPreset

    names = _inert(pl.Series([pair[0].name for pair in pairs])).to_list()
    named = dict(zip(names, pairs, strict=True))
    text = [name for name, pair in named.items() if pair[0].dtype == pl.String]
    definition = DataDefinition(
        numerical_columns=[name for name in names if name not in text], categorical_columns=text
    )
    reference, current = (
        Dataset.from_pandas(
            pd.DataFrame({name: pair[side].to_numpy() for name, pair in named.items()}), definition
        )
        for side in (0, 1)
    )
    with warnings.catch_warnings(action="ignore"):
        report = Report([DataDriftPreset(), DataSummaryPreset()], include_tests=True)
        return str(report.run(current, reference).get_html_str(as_iframe=False))


def _framed(page: str, title: str, notes: Sequence[str]) -> str:
    # Evidently writes its data into a script as it is, where `</script>` would end it.
    page, lines = _DATA_LINE.subn(lambda line: line[0].replace("<", r"\u003c"), page)
    if lines != 2:
        raise FiretowerError("This release of Evidently lays its page out in an unknown way.")
    heading = html.escape(f"Evidently report: {title}")
    # The policy is in the page too, for copies that are opened from a file.
    head = (
        f'<meta http-equiv="Content-Security-Policy" content="{CONTENT_POLICY}">'
        f'<title>{heading}</title><link rel="icon" href="data:,">{_SCROLLING}'
    )
    banner = (
        '<header style="font: 15px/1.5 system-ui, sans-serif; margin: 16px">'
        f'<h1 style="font-size: 20px">{heading}</h1>'
        + "".join(f"<p>{html.escape(note)}</p>" for note in notes)
        + "</header>"
    )
    return page.replace("<head>", f"<head>{head}", 1).replace("<body>", f"<body>{banner}", 1)

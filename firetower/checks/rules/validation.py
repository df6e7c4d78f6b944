"""Refusing, when it is set, a rule that names what the model's reports do not have."""

import difflib
from collections.abc import Collection, Iterable
from datetime import timedelta

from firetower.checks.baseline import Baseline
from firetower.checks.custom.definitions import custom_metrics
from firetower.checks.registry import CHECKS
from firetower.checks.rules.figure import Figure
from firetower.checks.rules.probes import Probe
from firetower.contract.errors import InvalidInputError
from firetower.contract.results.report import Report
from firetower.contract.settings.figure_paths import check_of, estimate_at, figures, find_figure
from firetower.contract.settings.options import Options
from firetower.contract.settings.rules import GivenRules, Rule
from firetower.contract.settings.schema import Schema
from firetower.formatting import text
from firetower.tables.decisions import where_mask, where_warnings
from firetower.tables.problems import listing

_SHARES = ("_share", "_rate", "accuracy", "precision", "recall", "f1", "roc_auc", "parity_ratio")
_MOST_COMPARED = 2_000


def checked_edit(baseline: Baseline, schema: Schema) -> Baseline:
    """The baseline with other editable options, once their rules have passed."""
    edited = baseline.with_schema(schema)
    check_rules(edited, schema.options.rules, baseline)
    return edited


def with_rules(baseline: Baseline, rules: GivenRules) -> Baseline:
    """The baseline with these rules in place of its own."""
    own = Options.parse({"rules": rules}).rules
    if not own:
        raise InvalidInputError("Give at least one rule, or leave rules out to run every detector.")
    options = baseline.schema.options.model_copy(update={"rules": own})
    return checked_edit(baseline, baseline.schema.model_copy(update={"options": options}))


def check_rules(baseline: Baseline, rules: Iterable[Rule], before: Baseline | None = None) -> None:
    """A rule that was broken `before` an edit, as by a plugin's removal, does not block it."""
    for rule in rules:
        problem = problem_of(rule, baseline)
        kept = before is not None and rule in before.schema.options.rules
        if problem and not (before and kept and problem_of(rule, before)):
            mend = " Change or remove the rule in the same edit." * kept
            raise InvalidInputError(f"The rule {text(rule.name)}: {problem}{mend}")


def problem_of(rule: Rule, baseline: Baseline) -> str | None:
    return _in_metric(rule, baseline) or _in_where(rule, baseline)


def _in_where(rule: Rule, baseline: Baseline) -> str | None:
    if empty := [name for name, values in rule.where.items() if values == []]:
        return f"where gives no value for {text(empty[0])}."
    try:
        where_mask(baseline.completed_reference.slice(0, 1), baseline.schema, rule.where)
    except InvalidInputError as error:
        return str(error)
    return next(iter(where_warnings(baseline.schema, rule.where)), None)


def _in_metric(rule: Rule, baseline: Baseline) -> str | None:
    path, check = rule.metric, check_of(rule.metric)
    if check is not None and check not in CHECKS:
        parts = [name if name in Report.model_fields else f"figures.{name}" for name in CHECKS]
        known = [*_headline_figures(baseline), *parts]
        shares = [own for own in known if own.startswith("decision_shares.")]
        hint = _similar(path, known) or (
            f"For the rate of a decision, such as approval, take one of {listing(shares, 4)}. "
            * bool(shares)
            + f"A path begins with {listing(['rows', *parts], 30)}."
        )
        return f"a report has no figure {text(path)}. {hint}"
    report = Probe(baseline, path).report
    if find_figure(report, path) is None:
        known = [".".join(own) for own, _ in figures(report) if own[0] == path.split(".")[0]]
        health = report.checks.get(check or "")
        if not known and health and health.reason:
            return f"this model's reports have no {text(path)}: {health.reason}."
        hint = _similar(path, known) or f"There are {listing(known, 12)}."
        return f"this model's reports have no figure {text(path)}. {hint}"
    if _is_never_defined(report, path, baseline.schema):
        return f"{text(path)} is undefined for this model: {estimate_at(report, path).reason}."
    if path in ("rows", "labelled_rows") and not isinstance(rule.window, timedelta):
        return f"a limit on {path} needs a duration as its window, such as 1d."
    if rule.window is None and Figure.of(baseline, path).is_total:
        return f"{text(path)} is a total, so it needs a window, such as 1d or 1000."
    if rule.window is None and isinstance(find_figure(report, path), int | float):
        return f"{text(path)} has no interval, so it needs a window that is long enough to trust."
    if (_is_share(path) or _is_share_metric(baseline, path)) and not 0 <= rule.limit <= 1:
        return f"{text(path)} lies between 0 and 1: for 30%, give 0.3 or 30%."
    return None


def _is_share(path: str) -> bool:
    if path.startswith(("metrics.", "figures.")) or ".against_reference." in path:
        return False
    return path.startswith("decision_shares.") or path.endswith(_SHARES)


def _is_share_metric(baseline: Baseline, path: str) -> bool:
    return any(path == f"metrics.{own.name}" and own.is_share for own in custom_metrics(baseline))


def _is_never_defined(report: Report, path: str, schema: Schema) -> bool:
    """Other figures may lack only what live rows will bring."""
    if estimate_at(report, path).value is not None:
        return False
    if check_of(path) == "costs":
        return schema.options.costs is None
    return check_of(path) == "drift"


def _headline_figures(baseline: Baseline) -> list[str]:
    """Those that somebody may name without their check."""
    blank = {
        name: CHECKS[name].blank(baseline, "")
        for name in ("performance", "calibration", "decision_shares")
    }
    own = [f"metrics.{name}" for name in baseline.schema.options.metrics]
    return ["rows", *own, *(".".join(path) for path, _ in figures(blank))]


def _similar(path: str, known: Collection[str]) -> str | None:
    near = [other for other in known if other.endswith(f".{path}") or other.startswith(f"{path}.")]
    words = set(path.casefold().split("."))
    likeliest = sorted(known, key=lambda other: -len(words & set(other.casefold().split("."))))
    near = near or difflib.get_close_matches(path, likeliest[:_MOST_COMPARED], cutoff=0.7)
    return f"Did you mean {listing(near, 4)}?" if near else None

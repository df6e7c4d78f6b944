"""Explanations and comparisons, for reading."""

from firetower.contract.comparison import Comparison
from firetower.contract.explanations import Explanation
from firetower_service.cli.output import figure, heading, number, say, show_table

MOST_ROWS = 20

_SPELLINGS = {
    "roc_auc": "ROC AUC",
    "r2": "R²",
    "true_positive_rate": "TPR",
    "false_positive_rate": "FPR",
    "false_negative_rate": "FNR",
    "jensen_shannon": "Jensen-Shannon",
    "equalized_odds_difference": "Equalised odds difference",
} | {name: name.upper() for name in ("ece", "ks", "mae", "psi", "rmse")}


def title(field: str) -> str:
    return _SPELLINGS.get(field, field.replace("_", " ").capitalize())


def show_explanation(explanation: Explanation, trees: int) -> None:
    of = f" for class {explanation.explained_class}" if explanation.explained_class else ""
    heading(f"Why {explanation.id} got {number(explanation.prediction)}{of}")
    shown, rest = explanation.contributions[:MOST_ROWS], explanation.contributions[MOST_ROWS:]
    rows = [["(base)", "", number(explanation.base)]]
    rows += [[part.feature, _value(part.value), _signed(part.contribution)] for part in shown]
    if rest:
        rows.append([f"({len(rest):,} more)", "", _signed(sum(part.contribution for part in rest))])
    rows.append(["(prediction)", "", number(explanation.prediction)])
    show_table(["Feature", "Value", "Contribution"], rows)
    if explanation.logged is not None:
        say(f"The deployed model logged {number(explanation.logged)}.")
    if paths := explanation.paths[:trees]:
        heading(f"The rule that it met in {len(paths)} of {len(explanation.paths)} trees")
        show_table(
            ["Tree", "Leaf", "Training rows", "Rule"],
            ([path.tree, number(path.value), f"{path.support:,}", path.rule] for path in paths),
        )


def _value(value: float | str | None) -> str:
    return "(missing)" if value is None else value if isinstance(value, str) else f"{value:.10g}"


def _signed(value: float) -> str:
    return "+" * (value > 0) + number(value)


def show_comparison(comparison: Comparison) -> None:
    a, b = comparison.a, comparison.b
    say(
        f"Versions {a} and {b} both scored {comparison.rows:,} rows, of which "
        f"{comparison.labelled_rows:,} are labelled. Brackets hold 95% intervals."
    )
    for name in ("agreement", "mean_absolute_difference"):
        if estimate := getattr(comparison, name):
            say(f"{title(name)}: {figure(estimate, reason=True)}")
    show_table(
        ["", f"Version {a}", f"Version {b}", f"{b} minus {a}"],
        (
            [title(name), figure(pair.a), figure(pair.b), figure(pair.difference, reason=True)]
            for name, pair in comparison.performance.items()
        ),
    )

"""Comparisons, for reading."""

from firetower.contract.comparison import Comparison
from firetower_service.cli.output import figure, say, show_table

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

"""Remedies in words, for the CLI and the pages alike."""

from firetower.contract.results.remedies import Figure, Remedy, RetrainAdvice
from firetower.formatting import BRIEF, number, some

FIGURE_TITLES: dict[Figure, str] = {
    "brier": "Brier score",
    "squared_error": "Squared error",
    "error_rate": "Error rate",
    "cost": "Cost per prediction",
}


def option_text(option: Remedy) -> str:
    words = option.name
    if option.features:
        words += f" of {some(option.features)}"
    elif option.threshold is not None:
        words += f" to {number(option.threshold, BRIEF)}"
    return words[0].upper() + words[1:]


def share_text(option: Remedy) -> str:
    share = option.relative_gain
    if share.value is None:
        return "-"
    if option.action == "move_threshold" and share.low == share.high == 0:
        return "changes only decisions"
    known = share.low is not None and share.high is not None
    return f"{share.value:z.1%}" + (f" [{share.low:z.1%}, {share.high:z.1%}]" if known else "")


def retraining_text(advice: RetrainAdvice) -> str:
    return f"Retraining is {'advised' if advice.advised else 'not advised'}. {advice.reason}"

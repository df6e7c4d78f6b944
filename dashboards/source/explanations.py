"""What the model relies on, how that shifts, and the way to one prediction's explanation."""

from grafana_foundation_sdk.builders import dashboard, text
from grafana_foundation_sdk.models.dashboard import Dashboard
from grafana_foundation_sdk.models.text import TextMode

from dashboards.source import frame
from dashboards.source.panels import BARS, NO_TREES, About, grid, lines, styled
from dashboards.source.queries import largest, one

# The id appears only in the link, and encoded, so that none can become markup.
_LOOKUP = f"""\
Type a prediction's id into the box **Prediction id** at the top, then follow

### [Explain this prediction]({frame.PAGES}/${{model}}/predictions?id=${{id:percentencode}})

The page gives each feature's contribution, and the paths through the trees as rules.
"""


def _contribution(name: str) -> str:
    return one(f"contribution_{name}", "feature")


def build() -> Dashboard:
    importance, reference = _contribution("mean_absolute"), _contribution("reference_mean_absolute")
    table = grid(
        About(
            "Importance",
            "Each feature's mean absolute contribution to the prediction, in the window and in "
            "the reference.",
            "none",
            NO_TREES,
        ),
        ["feature"],
        {"Now": importance, "Reference": reference, "Change": f"{importance} - {reference}"},
        sort="Now",
        width=16,
    )
    lookup = (
        text.Panel()
        .title("One prediction")
        .description("Links the id in the box at the top to its explanation in Firetower.")
        .mode(TextMode.MARKDOWN)
        .content(_LOOKUP)
        .span(8)
        .height(8)
    )
    over_time = About(
        "Importance over time", "Of the ten most important features.", "none", NO_TREES
    )
    shift = About(
        "Shift of importance",
        "Importance minus the reference's, for the ten features where that is greatest.",
        "none",
        NO_TREES,
    )
    direction = About(
        "Mean contribution",
        "Above 0, a feature raises the window's predictions on average. Shows the ten greatest.",
        "none",
        NO_TREES,
    )
    fidelity = About(
        "Fidelity of the surrogate",
        "Where this has data, the contributions are a surrogate's, and approximate. It shows "
        "the share of the outputs' variance that the surrogate reproduces, and of rows followed.",
        "percentunit",
        "Only for a model that a surrogate explains",
    )
    followed = {
        "Live": one("surrogate_fidelity"),
        "Held out": one("surrogate_held_out_fidelity"),
        "Rows followed": one("surrogate_followed_share"),
    }
    rows: frame.Rows = {
        **frame.model_row(),
        "What the model relies on": [styled(table.decimals(4), BARS | {"min": 0}, "Now"), lookup],
        "Over time": [
            lines(over_time, {"{{feature}}": largest(importance)}, width=8).min(0),
            *(
                lines(about, {"{{feature}}": largest(query)}, width=8).axis_centered_zero(True)
                for about, query in (
                    (shift, f"({importance} - {reference})"),
                    (direction, _contribution("mean")),
                )
            ),
        ],
        "Surrogate": [lines(fidelity, followed, width=24)],
    }
    box = dashboard.TextBoxVariable("id").label("Prediction id").default_value("")
    return frame.board("explanations", "Explanations", one, rows, box)

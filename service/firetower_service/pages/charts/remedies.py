"""Remedies as a page shows them, with the loss over time under each."""

from dataclasses import dataclass

from firetower.contract.results.advice import StoredRemedies
from firetower.contract.results.remedies import Action, Remedies, Remedy
from firetower_service.pages.charts.elements import (
    MAIN,
    SECOND,
    Chart,
    axis,
    chart,
    line,
    text,
    trace,
)
from firetower_service.pages.filters import number
from firetower_service.remedy_text import FIGURE_TITLES, option_text, retraining_text, share_text

_COLOURS: dict[Action, str] = {
    "keep": "--ink",
    "move_threshold": "--red",
    "recalibrate": SECOND,
    "roll_back": "--green",
    "retrain": MAIN,
}
_DASHES = ("solid", "dash", "dot")


@dataclass(frozen=True)
class RemediesView:
    found: StoredRemedies
    figure: str
    options: list[tuple[Remedy, str, str]]
    """Each with its name and its relative gain, in words."""
    retraining: str
    chart: Chart | None


def remedies_view(found: StoredRemedies) -> RemediesView:
    return RemediesView(
        found,
        FIGURE_TITLES[found.figure],
        [(option, option_text(option), share_text(option)) for option in found.options],
        retraining_text(found.retrain),
        loss_plot(found) if found.periods else None,
    )


def loss_plot(found: Remedies) -> Chart:
    title, periods = FIGURE_TITLES[found.figure], found.periods
    dated = len({period.start for period in periods}) == len(periods)
    middles = (period.start + (period.end - period.start) / 2 for period in periods)
    x = [f"{at:%Y-%m-%d %H:%M:%S}" for at in middles] if dated else [p.first_row for p in periods]
    # Another threshold changes no probability, so its line would only hide that of `keep`.
    own = [o for o in found.options[1:] if o.losses and not _follows(o, found.options[0])]
    own.sort(key=lambda option: option.name != found.best.name)
    traces, drawn = [], list[Action]()
    for option in [found.options[0], *own]:
        name = option_text(option)
        dash = _DASHES[drawn.count(option.action) % len(_DASHES)]
        style = line(_COLOURS.get(option.action, "--muted"), dash=dash, mode="lines")
        style["line"]["width"] = 3 if option.name == found.best.name else 1.5
        tips = ("" if loss is None else f"{name}: {number(loss)}" for loss in option.losses)
        traces.append(trace(name, x, option.losses, tips, **style) | {"name": text(name)})
        drawn.append(option.action)
    return chart(
        f"{title} over time under each remedy",
        traces,
        height=380,
        xaxis={"type": "date"} if dated else axis("Labelled rows"),
        yaxis=axis(title),
    )


def _follows(option: Remedy, kept: Remedy) -> bool:
    pairs = zip(option.losses, kept.losses, strict=True)
    return all(loss is None or loss == other for loss, other in pairs)

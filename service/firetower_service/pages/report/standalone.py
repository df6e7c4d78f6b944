"""A model's page as one file, which loads nothing and needs no server."""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

from markupsafe import Markup

from firetower.contract.results.report import Report
from firetower.contract.settings.schema import Schema
from firetower_service.pages.assets import asset
from firetower_service.pages.charts.elements import Chart
from firetower_service.pages.charts.timeline import Timeline
from firetower_service.pages.other_versions import Elsewhere
from firetower_service.pages.rendering import POLICY, render
from firetower_service.pages.report.view import ReportView


def embedded(*styles: str) -> dict[str, Any]:
    """What standalone.html holds in place of links, with any further style sheets."""
    scripts = [asset(script).content for script in ("plotly.min.js", "pages.js")]
    hashes = (base64.b64encode(hashlib.sha256(script).digest()).decode() for script in scripts)
    allowed = " ".join(f"'sha256-{digest}'" for digest in hashes)
    return {
        "policy": f"{POLICY.format(own='')}; script-src {allowed}",
        "style": Markup("".join(asset(name).content.decode() for name in ("pages.css", *styles))),
        "scripts": [Markup(script.decode()) for script in scripts],
    }


def standalone_report(
    name: str,
    about: str,
    report: Report,
    schema: Schema,
    timeline: Timeline | None = None,
    reference: Report | None = None,
    trends: Mapping[str, Chart] | None = None,
    step: str = "",
    elsewhere: Sequence[Elsewhere] = (),
) -> str:
    view = ReportView(report, schema, reference, timeline.incidents if timeline else ())
    return render(
        "standalone.html",
        name=name,
        about=about,
        **embedded(),
        context=None,
        view=view,
        features=view.features("", 1, len(report.drift) or 1),
        timeline=timeline,
        trends=trends,
        step=step,
        finer=None,
        elsewhere=elsewhere,
    )

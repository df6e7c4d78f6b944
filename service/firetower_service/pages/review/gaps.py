"""What a review could not cover, so that nobody signs for more than was looked at."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from firetower.contract.results.xray import XRay
from firetower.store.reviews import Review, ReviewedVersion
from firetower.tables.values.microseconds import to_micros
from firetower_service.pages.filters import count, day, moment, sentence, share, title
from firetower_service.pages.review.chapter import Chapter
from firetower_service.status_text import troubles

_SHOWN = ("performance", "estimated_performance", "calibration", "fairness", "concept_drift")


def gaps(review: Review, chapters: Sequence[Chapter]) -> dict[str, list[str]]:
    """Sentences, by what they are about."""
    found = {"The whole model": list(_of_model(review, served=bool(chapters)))}
    served = {chapter.info.version: chapter for chapter in chapters}
    for version in review.versions:
        own = list(_of_log(version, review.start))
        if chapter := served.get(version.info.version):
            own += [*_of_figures(chapter), *_of_xrays(chapter.service.xrays), *_of_alerts(version)]
        found[f"Version {version.info.version}"] = own
    return {about: list(dict.fromkeys(own)) for about, own in found.items() if own}


def _of_model(review: Review, *, served: bool) -> Iterator[str]:
    changes = review.changes
    if not served:
        yield "No version is known to have served in this period, so there are no figures."
    if review.end is not None and review.end > review.made_at:
        yield f"The period is not over. This review goes up to {moment(review.made_at)}."
    registered = min(to_micros(version.info.registered_at) for version in review.versions)
    if changes.unrecorded_until is not None:
        yield (
            "The model is older than the audit log, which may lack changes before "
            f"{moment(min(changes.unrecorded_until, review.made_at))}."
        )
    elif review.start is not None and review.start < registered:
        yield f"The model was registered on {day(registered)}, so no earlier change is on record."
    for entry in changes.removals:
        if entry.action == "delete_version":
            yield (
                f"Version {entry.version} was deleted on {day(entry.at)}. Any predictions and "
                "incidents that it had in the period are missing."
            )
        else:
            yield f"Ids were erased, last on {day(entry.at)}. Their rows are in no figure."
    if not changes.with_tokens:
        yield "Changes of tokens are left out, as it takes the admin scope to see them."


def _of_log(version: ReviewedVersion, start: int | None) -> Iterator[str]:
    status = version.status
    if status.backlog:
        yield f"Workers had yet to process {count(status.backlog, 'row')}, which are left out."
    recent = [own for own in status.rejected if start is None or to_micros(own.last_at) >= start]
    if recent:
        yield (
            f"Rows were rejected, most recently on {day(recent[0].last_at)}: "
            f"{sum(own.rows for own in recent):,} in all. Some may be of the period."
        )
    if version.shadow_rows and version.service:
        yield (
            f"It also scored {count(version.shadow_rows, 'row')} as a shadow. The charts over "
            "time, the estimates without labels, concept drift, the segments and a surrogate's "
            "figures include them. The other figures do not."
        )
    elif version.shadow_rows:
        yield "It ran only as a shadow. Nobody got its predictions, so it has no figures here."


def _of_figures(chapter: Chapter) -> Iterator[str]:
    report, number = chapter.report, chapter.service.baseline.number
    if chapter.info.columns.task and (lacking := report.rows - report.labelled_rows):
        yield (
            f"{lacking:,} of its {count(report.rows, 'prediction')} "
            f"({share(lacking / report.rows)}) have no label that counts yet. "
            "Figures that need labels are of the rest."
        )
    if report.provisional:
        yield "By label_delay, labels of the period are still due, so its figures may change."
    yield from report.warnings
    by_reason = defaultdict(list)
    for name, health in report.checks.items():
        if health.state == "failed":
            yield f"{title(name)} failed: {health.reason}"
        elif health.reason and name in (*_SHOWN, *report.figures):
            by_reason[health.reason].append(title(name).lower())
    for reason, names in by_reason.items():
        yield f"No figures of {', '.join(names)}. {sentence(reason)}"
    if chapter.metrics and chapter.view.usual("performance", chapter.view.metric).value is None:
        yield "The reference has no figure of performance to stand beside the period's."
    if report.fairness and chapter.info.columns.classes and not chapter.verdicts:
        yield "The four-fifths rule was not applied. It needs the option favourable, and decisions."
    adopted = chapter.service.baseline.adopted_at
    if number > 1 and (chapter.review.start is None or adopted > chapter.review.start):
        yield (
            f"Baseline {number} was adopted on {day(adopted)}, and the whole period is compared "
            "with it. Drift from the one before shows only in the incidents."
        )


def _of_xrays(xrays: Sequence[XRay]) -> Iterator[str]:
    if not xrays:
        yield "It has no X-ray, so nothing was audited for leakage, proxies or wrong shapes."
    for xray in xrays:
        which = f"Its X-ray of the {'reference' if xray.source == 'reference' else 'period'}"
        if xray.stale:
            yield f"{which} is stale: the settings or the baseline have changed since it was made."
        if xray.audits_run is None:
            yield f"{which} is an earlier release's, which did not record which audits ran."
        elif skipped := xray.audits_skipped:
            yield f"{which} could not audit for: {', '.join(map(title, skipped)).lower()}."


def _of_alerts(version: ReviewedVersion) -> Iterator[str]:
    """Only today's state of the detectors is kept."""
    yield from troubles(version.status)
    options = version.info.columns.options
    if options.muted:
        yield f"Muted today, and so without incidents: {', '.join(options.muted)}."
    idle = defaultdict(list)
    for name, own in version.status.detectors.items():
        if own.state in ("off", "waiting"):
            idle[own.state, own.reason or ""].append(title(name).lower())
    for (state, reason), names in idle.items():
        yield f"Alerts that are {state} today: {', '.join(names)}. {reason}"

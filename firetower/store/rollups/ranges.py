"""Exact summaries of any time range: the largest buckets inside it, and rows for the rest."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from firetower.checks.evaluation import summarise
from firetower.stats.summaries import Summaries, add
from firetower.store.queries.history import History, Span
from firetower.store.rollups.buckets import ALL_TIME, Bucket, Fingerprints, Period

Uncovered = dict[frozenset[str], list[Span]]
"""The spans whose rows must be summarised, by the aggregators that are wanted of them."""


def cover(
    history: History, span: Span, fingerprints: Fingerprints, within: Period = ALL_TIME
) -> tuple[Summaries, Uncovered]:
    """The sum of the stored summaries that serve, and what they leave out."""
    uncovered: Uncovered = defaultdict(list)
    parts = stored_parts(history, span, fingerprints, uncovered, within=within)
    return total(summaries for _, summaries in parts), uncovered


def stored_parts(
    history: History,
    span: Span,
    fingerprints: Fingerprints,
    uncovered: Uncovered,
    *,
    within: Period = ALL_TIME,
    cuts: Sequence[int] = (),
) -> Iterator[tuple[Period, Summaries]]:
    """The largest buckets that none of the sorted `cuts` divides. `uncovered` gains the rest."""

    def descend(period: Period, wanted: Fingerprints) -> Iterator[tuple[Period, Summaries]]:
        start, end = max(span[0], period.start), min(span[1], period.end)
        if start >= end:
            return
        bucket = Bucket.read(history.connection, history.version.id, period)
        undivided = bisect_right(cuts, start) == bisect_left(cuts, end)
        if undivided and (start, end) == (period.start, period.end):
            held = bucket.current(wanted)
            yield period, bucket.summaries(held)
            wanted = {name: fingerprint for name, fingerprint in wanted.items() if name not in held}
        if not wanted:
            return
        for child in bucket.stored_children():
            yield from descend(child, wanted)
            leave(bucket, start, min(child.start, end), wanted)
            start = max(start, child.end)
        leave(bucket, start, end, wanted)

    def leave(bucket: Bucket, start: int, end: int, wanted: Fingerprints) -> None:
        if start >= end:
            return
        touched = (bucket.edges[1:] > start) & (bucket.edges[:-1] < end)
        if not len(touched) or bucket.child_rows[touched].any():
            uncovered[frozenset(wanted)].append((start, end))

    if history.version.joined:
        yield from descend(within, fingerprints)


def summarise_uncovered(history: History, uncovered: Uncovered) -> Summaries:
    return total(
        summarise(history.baseline, history.completed(rows), names)
        for names, spans in uncovered.items()
        for rows in history.within(spans)
    )


def total(parts: Iterable[Summaries]) -> Summaries:
    """Adds as it goes: the parts of a wide model's range would not fit in memory together."""
    summed: Summaries = {}
    for part in parts:
        summed = add(summed, part) if summed else part
    return summed

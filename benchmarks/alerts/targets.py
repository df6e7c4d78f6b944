"""Each trial at its full number of streams."""

from collections.abc import Iterator, Sequence
from functools import partial

from benchmarks.alerts import (
    ageing,
    broken_labels,
    categories,
    concept,
    dead_features,
    estimation,
    inputs,
    missing_labels,
    on_call,
    quiet,
    real_streams,
    rules,
    seasons,
    segments,
    untidy,
)
from benchmarks.alerts.streams import STREAMS
from benchmarks.harness import Row


def _untidy_senders(count: int) -> Iterator[Row]:
    yield from untidy.untidy_streams(count)
    yield from missing_labels.missing_labels(count)


def _planted_faults(names: Sequence[str]) -> Iterator[Row]:
    yield from broken_labels.broken_labels(names)
    yield from dead_features.dead_features(names)


def held_out() -> Iterator[Row]:
    """A11 and A12 on the streams that no detector was developed on."""
    yield from _planted_faults(real_streams.HELD_OUT)
    yield from on_call.as_they_are(real_streams.HELD_OUT)


A1 = partial(quiet.unchanged, STREAMS)
A2 = partial(inputs.shifted_inputs, STREAMS)
A3 = partial(concept.changed_labels, STREAMS)
A4 = partial(inputs.broken_features, STREAMS)
A5 = inputs.real_bursts
A6 = partial(quiet.biased_labels, STREAMS)
A7 = partial(estimation.estimated_performance, STREAMS)
A8 = partial(quiet.sorted_batches, STREAMS)
A9 = partial(quiet.rare_positives, STREAMS)
A10 = partial(seasons.seasons, held_out=True)
A11 = partial(_planted_faults, real_streams.DEVELOPED_ON)
A12 = partial(on_call.as_they_are, real_streams.DEVELOPED_ON)
A13 = partial(_untidy_senders, STREAMS // 10)
A14 = partial(categories.unchanged, STREAMS)
A15 = partial(segments.watched_segments, STREAMS)
A16 = partial(ageing.aged_inputs, STREAMS)
B1 = partial(rules.near_the_limit, STREAMS)

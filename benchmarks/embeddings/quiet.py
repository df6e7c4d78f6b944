"""E2: the goal of A1, for a model whose inputs are a real text, its embedding and a number."""

from collections.abc import Iterator
from itertools import chain

import numpy as np
import polars as pl
from scipy import special

from benchmarks.alerts.quiet import false_alarms
from benchmarks.alerts.streams import STREAM_ROWS, generators
from benchmarks.embeddings.corpora import DEFINITIONS, FORTUNES, Corpus, split
from benchmarks.harness import Row
from firetower import Monitor
from firetower.contract.alerts.incidents import Incident

_SPLITS, _STREAMS = 5, 5


def _scored(table: pl.DataFrame, weights: np.ndarray, rng: np.random.Generator) -> pl.DataFrame:
    """By a calibrated linear model."""
    amount = rng.normal(size=len(table))
    score = special.expit(table["embedding"].to_numpy() @ weights + amount)
    label = (rng.random(len(table)) < score).astype(np.int64)
    return table.select("text", "embedding", amount=amount, score=score, label=label)


def _outcomes(corpus: Corpus) -> Iterator[list[Incident]]:
    for rng in generators(_SPLITS, "E2 streams", corpus.name):
        (reference, pool), weights = split(corpus, rng), rng.normal(size=384)
        monitor = Monitor(_scored(reference, weights, rng))
        assert [column.kind for column in monitor.schema.contents] == ["text", "vector"]
        for _ in range(_STREAMS):
            stream = _scored(pool[rng.integers(len(pool), size=STREAM_ROWS)], weights, rng)
            incidents = monitor.replay(stream)
            if failed := [n for n, own in incidents.detectors.items() if own.state == "failed"]:
                raise RuntimeError(f"Detectors failed: {failed}")
            yield incidents


def run() -> Iterator[Row]:
    outcomes = chain(_outcomes(DEFINITIONS), _outcomes(FORTUNES))
    yield false_alarms("E2", "Nothing changes in definitions or fortunes", outcomes)

"""A flight-delay forest and an endless log of its predictions, for the service's benchmarks."""

import os
from collections.abc import Iterable, Iterator
from functools import cache

import numpy as np
import polars as pl
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder
from xxhash import xxh3_128_hexdigest

from benchmarks import datasets
from firetower import Client
from firetower.client.model import Model

ROWS = int(os.environ.get("FIRETOWER_BENCH_ROWS", 1_000_000))
REQUEST_ROWS = 5_000
_START = np.datetime64("2024-01-01T00:00:00", "us")
_GAP = np.timedelta64(3, "s")  # ten million rows then span a year


def ids(numbers: Iterable[int]) -> list[str]:
    """As random as UUIDs, and recoverable from a row's number."""
    return [xxh3_128_hexdigest(b"%d" % number) for number in numbers]


class Traffic:
    """100 trees of depth 12. Training rows, reference and traffic share no flight."""

    def __init__(self) -> None:
        data = datasets.flights()
        self.features, self.categorical, self.label = data.features, data.categorical, data.label
        self.groups = data.groups
        table = data.table.select(*self.features, self.label).drop_nulls()
        table = table.sample(fraction=1, shuffle=True, seed=0)
        encoder = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
        self.pipeline = make_pipeline(
            make_column_transformer((encoder, self.categorical), remainder="passthrough"),
            RandomForestClassifier(100, max_depth=12, random_state=0),
        )
        training = table[:50_000]
        self.pipeline.fit(training[self.features].to_pandas(), training[self.label].to_numpy())
        held_out = table[50_000:]
        scores = self.pipeline.predict_proba(held_out[self.features].to_pandas())[:, 1]
        held_out = held_out.with_columns(score=scores)
        self.reference = held_out[:20_000]
        self._pool = held_out[20_000:].drop(self.label)

    def register(self, client: Client, name: str, version: str | None = None) -> Model:
        return client.register(
            name,
            self.reference,
            self.pipeline,
            version=version,
            label=self.label,
            groups=self.groups,
        )

    def rows(self, start: int, stop: int) -> pl.DataFrame:
        numbers = np.arange(start, stop)
        return self._pool[numbers % len(self._pool)].with_columns(
            id=pl.Series(ids(range(start, stop))), timestamp=pl.Series(_START + numbers * _GAP)
        )

    def requests(self, start: int, stop: int) -> Iterator[pl.DataFrame]:
        for first in range(start, stop, REQUEST_ROWS):
            yield self.rows(first, min(first + REQUEST_ROWS, stop))

    def warm_up(self, client: Client) -> None:
        """Compile and load every kernel, on a model of its own."""
        model = self.register(client, "warm-up")
        send(model, self.requests(0, 2 * REQUEST_ROWS))
        model.log_labels({"id": ids([0])[0], self.label: 1})
        model.wait()
        model.delete()


@cache
def traffic() -> Traffic:
    return Traffic()


def send(model: Model, requests: Iterable[pl.DataFrame]) -> None:
    for table in requests:
        assert model.log(table, ids=False).accepted == len(table)

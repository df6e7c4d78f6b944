"""Passes over a source, with its position kept as the service keeps it."""

import json
from contextlib import closing
from itertools import islice

from firetower.contract.settings.options import Options
from firetower.contract.settings.schema import Column, Schema
from firetower.sources.base import Reading

SCHEMA = Schema(options=Options(), task="binary", features=(Column(name="x", kind="numeric"),))


class Reader:
    def __init__(self, source, max_rows=100, **reading):
        self.source, self.position = source, {}
        self._reading = {"schema": SCHEMA, "max_rows": max_rows, **reading}

    def reading(self):
        return Reading(self.position, **self._reading)

    def read(self, batches=None):
        """The rows of one pass, which is abandoned after that many batches."""
        self.batches = []
        with closing(self.source.read(self.reading())) as found:
            for batch in islice(found, batches):
                self.batches.append(batch)
                self.position = json.loads(json.dumps(batch.position, allow_nan=False))
        return [row for batch in self.batches for row in batch.rows]

    def ids(self, batches=None):
        return sorted(row["id"] for row in self.read(batches))

    @property
    def keys(self):
        return [key for batch in self.batches for key in batch.keys()]  # noqa: SIM118

    @property
    def passed_over(self):
        return [item.name for batch in self.batches for item in batch.passed_over]

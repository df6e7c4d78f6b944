"""All that the engine remembers, and its form as bytes."""

import io
from typing import Self

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from firetower.contract.incidents import Incident
from firetower.contract.models import VersionState
from firetower.incidents.book import Book
from firetower.incidents.gate import LabelClock
from firetower.incidents.lane import Lane
from firetower.incidents.silence import Rhythm


class Wait(BaseModel):
    """Why the label detectors stand still, and what they have already tried."""

    seen: tuple[int, int | None, int] | None = None
    """The ledger's labels, the label clock and the rows in whole steps, when last they did."""
    missing: int = 0
    previewed_labels: int = 0
    previewed_rows: int = 0
    preview_due: int | None = None
    last_label: int = 0
    """The position up to which judged steps had labels; `last_unknown`, to which they lacked some."""
    last_unknown: int = 0


class Memory(BaseModel):
    features: Lane = Lane(book=Book(name="features"))
    labels: Lane = Lane(book=Book(name="labels"))
    silence: Book = Book(name="silence")
    rhythms: tuple[Rhythm, Rhythm] = (Rhythm(stream="predictions"), Rhythm(stream="labels"))
    clock: LabelClock = LabelClock()
    wait: Wait = Wait()
    previews: dict[str, Incident] = {}
    """Incidents that partly labelled rows have opened or changed, ahead of `labels.book`."""
    rows: int = 0
    batch_ends_at: int | None = None
    stamps: dict[str, str] = {}
    """For each detector, what its state was gathered under."""
    muted: list[str] = []
    state: VersionState = "active"

    def to_bytes(self) -> bytes:
        arrays = {
            f"{lane.book.name}/{detector}/{name}": array
            for lane in (self.features, self.labels)
            for detector, state in lane.states.items()
            for name, array in state.items()
        }
        arrays["memory"] = np.frombuffer(self.model_dump_json().encode(), dtype=np.uint8)
        buffer = io.BytesIO()
        np.savez(buffer, allow_pickle=False, **arrays)
        packed: bytes = pa.compress(buffer.getvalue(), "zstd", asbytes=True)
        return buffer.getbuffer().nbytes.to_bytes(8, "little") + packed

    @classmethod
    def from_bytes(cls, saved: bytes) -> Self:
        plain = pa.decompress(saved[8:], int.from_bytes(saved[:8], "little"), "zstd", asbytes=True)
        arrays = dict(np.load(io.BytesIO(plain), allow_pickle=False))
        memory = cls.model_validate_json(arrays.pop("memory").tobytes())
        for key, array in arrays.items():
            lane, detector, name = key.split("/", 2)
            getattr(memory, lane).states.setdefault(detector, {})[name] = array
        return memory

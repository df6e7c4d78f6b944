"""A log's rows, stored as compressed segments.

Sequence numbers are cut into blocks, and no segment crosses a block's edge. So a row's number says
where it is, and reading one row decodes at most one block.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray
from sqlalchemy import Connection, bindparam, delete, func, insert, or_, select

from firetower.store.log.frames import decode_frame, encode_frame
from firetower.store.log.runs import Keys
from firetower.store.tables import segments
from firetower.tables.rows import Rows

BLOCK_ROWS = 1024
_MERGE_OPEN_BLOCK_AT = 8

Seqs = NDArray[np.int64]

_OF_LOG = segments.c.log_id == bindparam("log")
_IN_ORDER = (segments.c.block, segments.c.first_seq)
_BLOCKS = (
    select(segments.c.first_seq, segments.c.facts, segments.c.features)
    .where(_OF_LOG, segments.c.block.in_(bindparam("blocks", expanding=True)))
    .order_by(*_IN_ORDER)
)
_KEYS_FROM = (
    select(segments.c.first_seq, segments.c.id_keys)
    .where(
        _OF_LOG,
        segments.c.block >= bindparam("block"),
        segments.c.first_seq + segments.c.rows > bindparam("start"),
    )
    .order_by(*_IN_ORDER)
)
_INSERT = insert(segments)


def write_segments(
    connection: Connection, log_id: int, first_seq: int, rows: Rows, keys: Keys
) -> None:
    """Store rows, which need a `time` among their facts, from `first_seq` on."""
    times = rows.facts["time"].to_numpy()
    cuts = [0, *range(BLOCK_ROWS - first_seq % BLOCK_ROWS, len(rows), BLOCK_ROWS), len(rows)]
    records = []
    for start, stop in pairwise(cuts):
        part = rows.slice(start, stop)
        records.append(
            {
                "log_id": log_id,
                "block": (first_seq + start) // BLOCK_ROWS,
                "first_seq": first_seq + start,
                "rows": stop - start,
                "min_time": int(times[start:stop].min()),
                "max_time": int(times[start:stop].max()),
                "id_keys": keys[start:stop].tobytes(),
                "facts": encode_frame(part.facts),
                "features": encode_frame(part.features) if part.features.width else None,
            }
        )
    connection.execute(_INSERT, records)


def read_keys(connection: Connection, log_id: int, start: int) -> Keys:
    """The id keys of the rows from `start` to the end."""
    wanted = {"log": log_id, "block": start // BLOCK_ROWS, "start": start}
    found = connection.execute(_KEYS_FROM, wanted).all()
    keys = np.frombuffer(b"".join(segment.id_keys for segment in found), "<u8")
    return keys[start - found[0].first_seq :] if found else keys


def read_blocks(connection: Connection, log_id: int, blocks: Sequence[int]) -> Rows:
    """Every row of some existing blocks, in order, with its sequence number as the fact `seq`."""
    found = connection.execute(_BLOCKS, {"log": log_id, "blocks": list(blocks)}).all()
    facts = [decode_frame(segment.facts) for segment in found]
    features = [decode_frame(segment.features) for segment in found if segment.features]
    seqs = [np.arange(len(part)) + s.first_seq for s, part in zip(found, facts, strict=True)]
    rows = Rows(_stacked(facts), _stacked(features) if features else pl.DataFrame())
    rows.facts.insert_column(rows.facts.width, pl.Series("seq", np.concatenate(seqs)))
    return rows


def read_seqs(connection: Connection, log_id: int, seqs: Seqs, *, blocks_at_once: int) -> Rows:
    """The rows with these sequence numbers, which are sorted, distinct and at least one."""
    parts = []
    for blocks in batched(np.unique(seqs // BLOCK_ROWS).tolist(), blocks_at_once):
        rows = read_blocks(connection, log_id, blocks)
        start, stop = np.searchsorted(seqs, [blocks[0] * BLOCK_ROWS, (blocks[-1] + 1) * BLOCK_ROWS])
        positions = np.searchsorted(rows.facts["seq"].to_numpy(), seqs[start:stop])
        parts.append(rows.at(positions))
    return Rows.concat(parts)


def block_times(connection: Connection, log_id: int, start: int, end: int) -> NDArray[np.int64]:
    """(block, min_time, max_time) of each segment that may hold event times in [start, end)."""
    found = connection.execute(
        select(segments.c.block, segments.c.min_time, segments.c.max_time).where(
            segments.c.log_id == log_id, segments.c.max_time >= start, segments.c.min_time < end
        )
    )
    return np.array([tuple(segment) for segment in found], np.int64).reshape(-1, 3)


def last_blocks(
    connection: Connection, log_id: int, start: int, end: int, *, before: int, most: int
) -> list[int]:
    """From the last back, blocks that begin before a row and may hold times in [start, end)."""
    found = select(segments.c.block).where(
        segments.c.log_id == log_id,
        segments.c.block <= (before - 1) // BLOCK_ROWS,
        segments.c.max_time >= start,
        segments.c.min_time < end,
    )
    return list(connection.scalars(found.distinct().order_by(segments.c.block.desc()).limit(most)))


def oldest_time(connection: Connection, log_id: int) -> int | None:
    query = select(func.min(segments.c.min_time)).where(_OF_LOG)
    oldest: int | None = connection.scalar(query, {"log": log_id})
    return oldest


def newest_time(connection: Connection, log_ids: Sequence[int], end: int) -> int | None:
    """The latest event time in the segments that begin before `end`."""
    query = select(segments.c.max_time).where(_OF_LOG, segments.c.min_time < end)
    query = query.order_by(segments.c.max_time.desc()).limit(1)
    found = (connection.scalar(query, {"log": log_id}) for log_id in log_ids)
    return max((time for time in found if time is not None), default=None)


def fragmented_blocks(connection: Connection, log_id: int, start: int, stop: int) -> list[int]:
    """Blocks that touch rows [start, stop) and are worth rewriting as one segment."""
    full = func.sum(segments.c.rows) == BLOCK_ROWS
    return list(
        connection.scalars(
            select(segments.c.block)
            .where(
                segments.c.log_id == log_id,
                segments.c.block.between(start // BLOCK_ROWS, (stop - 1) // BLOCK_ROWS),
            )
            .group_by(segments.c.block)
            .having(func.count() > 1, or_(full, func.count() >= _MERGE_OPEN_BLOCK_AT))
        )
    )


def replace_segments(connection: Connection, log_id: int, rows: Rows, keys: Keys) -> None:
    """Store the rows that `read_blocks` gave for one block in place of their segments."""
    first, last = rows.facts["seq"][0], rows.facts["seq"][-1]
    connection.execute(
        delete(segments).where(
            segments.c.log_id == log_id,
            segments.c.block == first // BLOCK_ROWS,
            segments.c.first_seq <= last,
        )
    )
    write_segments(connection, log_id, first, Rows(rows.facts.drop("seq"), rows.features), keys)


def batched(items: Sequence[Any], size: int) -> Iterator[Sequence[Any]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def _stacked(frames: list[pl.DataFrame]) -> pl.DataFrame:
    return frames[0] if len(frames) == 1 else pl.concat(frames, rechunk=True)

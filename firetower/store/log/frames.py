"""Tables as stored bytes: an Arrow IPC stream, compressed whole."""

import io

import polars as pl

from firetower.tables.packing import pack, unpack


def encode_frame(frame: pl.DataFrame) -> bytes:
    buffer = io.BytesIO()
    # The oldest level writes plain strings, which any Arrow reader opens and which, unlike views,
    # carry no bytes of rows that were sliced away.
    frame.write_ipc_stream(buffer, compat_level=pl.CompatLevel.oldest())
    return pack(buffer.getbuffer())


def decode_frame(data: bytes) -> pl.DataFrame:
    return pl.read_ipc_stream(unpack(data))

"""Tables as stored bytes: an Arrow IPC stream with Zstandard buffers."""

import io

import polars as pl


def encode_frame(frame: pl.DataFrame) -> bytes:
    buffer = io.BytesIO()
    # The oldest level writes plain strings, which any Arrow reader opens and which, unlike views,
    # carry no bytes of rows that were sliced away.
    frame.write_ipc_stream(buffer, compression="zstd", compat_level=pl.CompatLevel.oldest())
    return buffer.getvalue()


def decode_frame(data: bytes) -> pl.DataFrame:
    return pl.read_ipc_stream(data)

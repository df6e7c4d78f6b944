"""The live files of a Delta table. `deltalake` reads the log, and the files are read as Parquet."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from firetower.contract.errors import InvalidInputError
from firetower.tables.drivers import import_driver
from firetower.tables.locations.filesystems import (
    Address,
    azure_settings,
    is_address,
    s3_endpoint,
    storage_errors,
)
from firetower.tables.locations.parts import Part
from firetower.tables.problems import listing, quoted

DELTA_LOG = "_delta_log"

_PHYSICAL_NAME = b"delta.columnMapping.physicalName"
_KEEP_FILES = ("WRITE", "STREAMING UPDATE", "COPY INTO", "VACUUM", "SET ", "ADD ")
_READER_VERSION = 3
_READER_FEATURES = {
    *("columnMapping", "deletionVectors", "timestampNtz", "typeWidening", "v2Checkpoint"),
    *("vacuumProtocolCheck", "variantType"),
}


def delta_version(address: Address) -> tuple[str, int]:
    """The table's id, which a new table at its address does not share, and its latest version."""
    with _opened(address) as table:
        return table.metadata().id, table.version()


def _driver() -> Any:
    return import_driver("deltalake", "Reading a Delta table")


@contextmanager
def _opened(address: Address, **options: Any) -> Iterator[Any]:
    driver = _driver()
    with storage_errors(address, driver.exceptions.DeltaError):
        uri = str(address) if address.scheme else Path(address.path).resolve().as_uri()
        yield driver.DeltaTable(uri, storage_options=_storage_options(address), **options)


def delta_parts(
    root: Address, folder: str, filesystem: Any, version: int | None = None
) -> Iterator[Part]:
    """Of the latest version unless one is given, in the order of their writing."""
    import pyarrow as pa

    address = root / folder
    with _opened(address, version=version) as table:
        features = _reader_features(table.protocol(), address)
        schema = pa.schema(table.schema().to_arrow())
        actions = pa.table(table.get_add_actions(flatten=False))
        vectors = _deletion_vectors(table) if "deletionVectors" in features else {}
        metadata = table.metadata()
    stored = [own for own in schema if own.name not in metadata.partition_columns]
    mapped = metadata.configuration.get("delta.columnMapping.mode", "none") != "none"
    kept = {"path", "size_bytes", "modification_time", "partition"} & set(actions.column_names)
    actions = actions.select(list(kept)).sort_by(
        [("modification_time", "ascending"), ("path", "ascending")]
    )
    was_rewritten = cache(partial(_was_rewritten, table, address, _driver().exceptions.DeltaError))
    parts = []
    for at, action in enumerate(actions.drop_columns(list(kept & {"partition"})).to_pylist()):
        path = unquote(action["path"])
        if is_address(path) or path.startswith(("/", "file:")):
            raise InvalidInputError(
                f"{quoted(str(address), 300)} is a shallow clone, whose files are another "
                "table's. Name that table, or pass polars.scan_delta."
            )
        parts.append(
            Part(
                path=f"{folder}/{path}".lstrip("/"),
                size=action["size_bytes"],
                modified=action["modification_time"] * 1000,
                address=address / path,
                filesystem=filesystem,
                partitions=actions["partition"][at].as_py() if metadata.partition_columns else {},
                conform=partial(_conformed, stored, mapped),
                live_rows=vectors.pop(path.rpartition("/")[2], None),
                was_rewritten=was_rewritten,
            )
        )
    if vectors:
        raise InvalidInputError(f"A deletion vector of {quoted(str(address), 300)} fits no file.")
    yield from parts


def _was_rewritten(table: Any, address: Address, failure: type[Exception]) -> bool:
    """It may have been, if the log no longer goes back to the first version."""
    with storage_errors(address, failure):
        for commit in table.history():  # the latest first
            if commit["version"] == 0 or not _only_adds(commit):
                return bool(commit["version"])
    return True


def _only_adds(commit: dict[str, Any]) -> bool:
    given = commit.get("operationParameters") or {}
    mode = given.get("mode") or given.get("outputMode") or "Append"
    return mode == "Append" and commit.get("operation", "").startswith(_KEEP_FILES)


def _storage_options(address: Address) -> dict[str, str]:
    """What `deltalake` would not take from the environment as Arrow does."""
    options = {}
    if address.scheme == "s3" and (endpoint := s3_endpoint()):
        options = {"aws_endpoint_url": endpoint}
        if not os.environ.get("AWS_REGION"):
            options["aws_region"] = os.environ.get("AWS_DEFAULT_REGION", "us-east-1")
    elif address.scheme == "az":
        options = {f"azure_storage_{k}": value for k, value in azure_settings(address).items()}
    if any(value.startswith("http://") for value in options.values()):
        options["allow_http"] = "true"
    return options


def _reader_features(protocol: Any, address: Address) -> set[str]:
    features = set(protocol.reader_features or ())
    unknown = sorted(features - _READER_FEATURES)
    if unknown or protocol.min_reader_version > _READER_VERSION:
        raise InvalidInputError(
            f"The Delta table {quoted(str(address), 300)} needs a reader with "
            f"{listing(unknown) or 'a later protocol'}. Pass an Arrow stream from one that has it."
        )
    return features


def _deletion_vectors(table: Any) -> dict[str, Any]:
    """By the name of the file, which Delta's writers make unique."""
    import pyarrow as pa

    return {
        unquote(uri.as_py()).rpartition("/")[2]: keep.values
        for batch in pa.RecordBatchReader.from_stream(table.deletion_vectors())
        for uri, keep in zip(batch["filepath"], batch["selection_vector"], strict=True)
    }


def _conformed(fields: list[Any], mapped: bool, rows: Any) -> Any:
    """A file lacks the columns added since, keeps those dropped, and may have no time zone."""
    import pyarrow as pa

    columns = []
    for own in fields:
        physical = _physical(own) if mapped else own
        if physical.name in rows.schema.names:
            values = pa.table(rows)[physical.name].combine_chunks()
            # Spark's timestamps come as nanoseconds.
            values = values.cast(physical.type, safe=not pa.types.is_timestamp(own.type))
            columns.append(values.view(own.type))
        else:
            columns.append(pa.nulls(rows.num_rows, own.type))
    return pa.table(columns, names=[own.name for own in fields])


def _physical(field: Any) -> Any:
    """Under column mapping, a file names each field by a key that outlasts its renaming."""
    import pyarrow as pa

    kind = field.type
    if pa.types.is_struct(kind):
        kind = pa.struct(map(_physical, kind))
    elif pa.types.is_map(kind):
        kind = pa.map_(kind.key_field, _physical(kind.item_field))
    elif pa.types.is_list(kind):
        kind = pa.list_(_physical(kind.value_field))
    name = (field.metadata or {}).get(_PHYSICAL_NAME, field.name.encode()).decode()
    return pa.field(name, kind, field.nullable)

"""Retention and erasure, which apply to every version of a model."""

from collections import Counter
from collections.abc import Iterable
from datetime import timedelta
from os import PathLike
from typing import Any

from firetower.client.handle import WHOLE_MODEL, Handle
from firetower.client.predictions import named_id
from firetower.contract.errors import InvalidInputError
from firetower.contract.models import Status, VersionInfo
from firetower.contract.settings.retention import MOST_ERASED_IDS, Erasure, Retention


class RetentionMethods(Handle):
    def set_retention(self, retention: str | timedelta | None) -> Status:
        """Drop raw features older than this, such as "90d", from now on. None keeps them."""
        body = Retention.parse({"retention": retention}).model_dump(mode="json")
        return Status.model_validate(self._request("PUT", "/retention", WHOLE_MODEL, json=body))

    def erase(self, ids: Any) -> Erasure:
        """Remove predictions and their labels for good.

        `ids` is one id, several, or a data frame, stream or `Path` with the id columns. Among
        several, an id of several columns is a tuple.
        """
        from firetower.tables.locations.streams import is_stream

        if isinstance(ids, PathLike) or is_stream(ids) or hasattr(ids, "columns"):
            texts = self._ids_in(ids)
        else:
            listed = (
                ids if isinstance(ids, Iterable) and not isinstance(ids, str | bytes) else [ids]
            )
            texts = list(map(named_id, listed))
        erased = Counter(dict.fromkeys(Erasure.model_fields, 0))
        for start in range(0, len(texts), MOST_ERASED_IDS):
            body = {"ids": texts[start : start + MOST_ERASED_IDS]}
            erased.update(self._request("POST", "/erasures", WHOLE_MODEL, json=body))
        return Erasure.model_validate(erased)

    def _ids_in(self, table: Any) -> list[str]:
        from firetower.tables.parse import row_ids
        from firetower.tables.reader import read_batches

        schema, found = VersionInfo.model_validate(self._request("GET", "")).columns, []
        for batch in read_batches(table, schema, rows=100_000):
            if (ids := row_ids(batch.table, schema)) is None:
                raise InvalidInputError(f"The table lacks the id column: {', '.join(schema.id)}.")
            found += ids.to_list()
        return found

"""Reading an audit log, page by page."""

from collections.abc import Mapping
from typing import Any

from firetower.contract.audit import MOST_ENTRIES_A_PAGE, AuditEntry, AuditPage
from firetower_client.connection import Connection


def audit_entries(
    connection: Connection, owner: str, filters: Mapping[str, Any], limit: int | None
) -> list[AuditEntry]:
    """`owner` is a model's path, or empty for the whole service."""
    entries: list[AuditEntry] = []
    cursor = None
    while True:
        left = MOST_ENTRIES_A_PAGE if limit is None else limit - len(entries)
        query = {**filters, "cursor": cursor, "limit": min(left, MOST_ENTRIES_A_PAGE)}
        page = AuditPage.model_validate(
            connection.request("GET", owner + "/audit-log", query=query)
        )
        entries += page.entries
        if (cursor := page.next) is None or len(entries) == limit:
            return entries

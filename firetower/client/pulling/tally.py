"""What a pull has done so far, and its log, from which the source's secrets are struck."""

import logging
from collections import Counter, deque
from collections.abc import Collection, Iterable, Sequence

from firetower.contract.models import Notice, Receipt
from firetower.contract.pulls import MAX_NAME_LENGTH, MAX_NAMES, BadInput, PullResult, Unit
from firetower.sources.base import PassedOver
from firetower.tables.problems import capped
from firetower.tables.redaction import without_secrets

log = logging.getLogger("firetower.pull")

_COUNTS = ("accepted", "duplicates", "expired", "erased")
_MOST_WARNINGS = 100
_MOST_LINES = 100
"""For one batch."""


class Tally:
    def __init__(self, secrets: Collection[str]) -> None:
        self._secrets = secrets
        self._counts: Counter[str] = Counter()
        self._passed_over: Counter[Unit] = Counter()
        self._named: deque[BadInput] = deque(maxlen=MAX_NAMES)
        self._warnings: dict[str, str] = {}
        self.waiting = 0

    def redacted(self, text: object) -> str:
        return without_secrets(str(text), self._secrets)

    def names(self, bad: Sequence[PassedOver]) -> list[BadInput]:
        """For the service, which keeps the latest few."""
        return [
            BadInput(unit=each.unit, name=_printable(self.redacted(each.name))[-MAX_NAME_LENGTH:])
            for each in bad[-MAX_NAMES:]
        ]

    def add(self, receipt: Receipt, bad: Sequence[PassedOver]) -> None:
        self._counts.update({name: getattr(receipt, name) for name in _COUNTS})
        self._passed_over.update(each.unit for each in bad)
        self._named += self.names(bad)
        self.warn(receipt.notices)
        for each in bad[:_MOST_LINES]:
            log.warning("%s", self.redacted(f"Passed over {each.name}: {each.detail}"))
        if (rest := len(bad) - _MOST_LINES) > 0:
            log.warning("%s", self.redacted(f"Passed over {rest:,} more, up to {bad[-1].name}."))

    def warn(self, notices: Iterable[Notice]) -> None:
        """Once for each kind, or a follower would repeat itself for ever."""
        for notice in notices:
            if notice.kind not in self._warnings and len(self._warnings) < _MOST_WARNINGS:
                self._warnings[notice.kind] = self.redacted(notice.warning)
                log.warning("%s", self._warnings[notice.kind])

    def result(self) -> PullResult:
        return PullResult.model_validate(
            {
                **self._counts,
                "passed_over": self._passed_over,
                "named": list(self._named),
                "waiting": self.waiting,
                "warnings": capped(list(self._warnings.values())),
            }
        )


def _printable(text: str) -> str:
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)

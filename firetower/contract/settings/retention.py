"""How long a model's rows are kept, and erasing some of them at once."""

from datetime import timedelta
from typing import Annotated

from pydantic import AfterValidator, Field

from firetower.contract.results.base import Result
from firetower.contract.settings.fields import Duration, Strict

MOST_ERASED_IDS = 500
"""In one request, so that it ends within seconds even if each lies in another block."""


def _a_day_or_more(retention: timedelta) -> timedelta:
    # 6m is six minutes, and whoever meant months would lose nearly everything.
    if retention < timedelta(days=1):
        raise ValueError("it is at least a day; write months in days, as in 180d")
    return retention


class Retention(Strict):
    retention: Annotated[Duration, AfterValidator(_a_day_or_more)] | None = Field(
        description="How long raw features are kept, such as 90d; null keeps them for good"
    )


class ErasedIds(Strict):
    ids: list[Annotated[str, Field(strict=True)] | Annotated[int, Field(strict=True)]] = Field(
        min_length=1, max_length=MOST_ERASED_IDS, description="Ids of predictions"
    )


class Erasure(Result):
    """What was found and removed. A prediction counts once for each version that logged it."""

    predictions: int
    labels: int
    reference_rows: int

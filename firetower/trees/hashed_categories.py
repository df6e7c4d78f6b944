"""CatBoost keeps only a hash of each category. One that no table has shown is named by that."""

import re
from typing import Any

from clickhouse_cityhash.cityhash import CityHash64

_UNNAMED = re.compile(r"\(category [0-9a-f]{8}\)")


def unnamed(code: int) -> str:
    return f"(category {code & 0xFFFFFFFF:08x})"


def is_unnamed(category: Any) -> bool:
    return isinstance(category, str) and bool(_UNNAMED.fullmatch(category))


def hashed(text: str) -> str:
    """CatBoost takes the low half of CityHash 1.0, which later releases of CityHash changed."""
    return unnamed(CityHash64(text.encode(errors="replace")))

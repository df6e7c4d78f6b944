"""Scripts and styles. Plotly's script comes from the installed package."""

import gzip
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.resources import files

import xxhash

MEDIA_TYPES = {
    "review.css": "text/css",
    "pages.css": "text/css",
    "pages.js": "text/javascript",
    "thresholds.js": "text/javascript",
    "plotly.min.js": "text/javascript",
    "icon.svg": "image/svg+xml",
}


@dataclass
class Asset:
    content: bytes

    @cached_property
    def fingerprint(self) -> str:
        return xxhash.xxh3_64_hexdigest(self.content)

    @cached_property
    def compressed(self) -> bytes:
        return gzip.compress(self.content, 6)


@cache
def asset(name: str) -> Asset:
    folder = files("plotly") / "package_data" if "plotly" in name else files(__package__) / "static"
    return Asset((folder / name).read_bytes())

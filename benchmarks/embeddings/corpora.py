"""Short English texts by topic, from Debian's `wordnet-base` and `fortunes`, with embeddings.

The topics are WordNet's lexicographer files (Princeton University) and the fortunes' own files.
"""

import json
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.datasets import MissingDataError
from benchmarks.harness import ROOT, peer

_WORDNET = Path("/usr/share/wordnet/data.noun")
_FORTUNES = Path("/usr/share/games/fortunes")
_LEXICOGRAPHER_FILES = {
    "act": "04",
    "animal": "05",
    "artifact": "06",
    "attribute": "07",
    "body": "08",
    "cognition": "09",
    "communication": "10",
    "feeling": "12",
    "food": "13",
    "location": "15",
    "person": "18",
    "possession": "21",
    "substance": "27",
    "time": "28",
}
REFERENCE_ROWS = 3_000
_SHORTEST, _LONGEST = 25, 200


def _read(path: Path) -> str:
    if not path.exists():
        raise MissingDataError(f"Needs {path}; install Debian's wordnet-base and fortunes")
    return path.read_text(errors="replace")


def _definitions(topic: str) -> list[str]:
    lines = (line for line in _read(_WORDNET).splitlines() if not line.startswith(" "))
    own = (line for line in lines if line.split(" ", 2)[1] == _LEXICOGRAPHER_FILES[topic])
    return [line.partition("| ")[2].partition(";")[0] for line in own]


def _fortunes(topic: str) -> list[str]:
    return _read(_FORTUNES / topic).split("\n%\n")


@dataclass(frozen=True)
class Corpus:
    name: str
    texts: Callable[[str], list[str]]
    usual: tuple[str, ...]
    new: tuple[str, ...]
    usual_rows: int
    new_rows: int
    """The most of each topic."""

    def table(self) -> pl.DataFrame:
        """`topic`, `text` and `embedding`, which is computed once and kept under .peers/."""
        cache = ROOT / ".peers" / f"{self.name}.parquet"
        if not cache.exists():
            parts = [self._sample(topic, self.usual_rows) for topic in self.usual]
            parts += [self._sample(topic, self.new_rows) for topic in self.new]
            table = pl.concat(parts).unique("text", keep="first", maintain_order=True)
            table.with_columns(_embedded(table["text"])).write_parquet(cache)
        return pl.read_parquet(cache)

    def _sample(self, topic: str, most: int) -> pl.DataFrame:
        texts = sorted({" ".join(text.split()) for text in self.texts(topic)})
        texts = [text for text in texts if _SHORTEST <= len(text) <= _LONGEST]
        chosen = np.random.default_rng(0).permutation(len(texts))[:most]
        return pl.DataFrame({"topic": topic, "text": [texts[at] for at in chosen]})


def split(corpus: Corpus, rng: np.random.Generator) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The usual topics' rows, as a reference and the rest."""
    usual = corpus.table().filter(pl.col("topic").is_in(corpus.usual))
    usual = usual[rng.permutation(len(usual))]
    return usual[:REFERENCE_ROWS], usual[REFERENCE_ROWS:]


def _embedded(texts: pl.Series) -> pl.Series:
    with tempfile.TemporaryDirectory() as folder:
        given, vectors = Path(folder, "texts.json"), Path(folder, "vectors.npy")
        given.write_text(json.dumps(texts.to_list()))
        peer("embedder").run(ROOT / "benchmarks" / "peers" / "embed_sentences.py", given, vectors)
        return pl.Series("embedding", np.load(vectors))


DEFINITIONS = Corpus(
    "definitions",
    _definitions,
    usual=("act", "artifact", "attribute", "cognition", "communication", "person"),
    new=("animal", "food", "location", "body", "feeling", "possession", "substance", "time"),
    usual_rows=2_000,
    new_rows=400,
)
FORTUNES = Corpus(
    "fortunes",
    _fortunes,
    usual=(
        *("art", "cookie", "definitions", "fortunes", "humorists", "literature", "men-women"),
        *("miscellaneous", "people", "platitudes", "politics", "wisdom", "work", "zippy"),
    ),
    new=("computers", "linux", "science", "startrek"),
    usual_rows=1_000,
    new_rows=400,
)

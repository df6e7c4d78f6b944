"""Each tree's path for one row, as text such as `carrier = EV and 1300 < sched_dep_time <= 1800`."""

import json
import re

import numpy as np
import orjson
from numpy.typing import NDArray

from firetower.trees.forest import Forest
from firetower.trees.kernels.conditions import NUMBER, WORDS, spell

_AMBIGUOUS = re.compile(r'^$|^\s|\s$|[,{}"…\x00-\x1f]| (and|or) ')


def _quoted(category: str) -> str:
    return json.dumps(category, ensure_ascii=False) if _AMBIGUOUS.search(category) else category


class RuleWriter:
    def __init__(self, forest: Forest) -> None:
        inner = np.flatnonzero(forest.left >= 0)
        parent = np.full(len(forest.left), -1, np.int32)
        parent[forest.left[inner]] = parent[forest.left[inner] + 1] = inner
        names = ("left", "split", "split_feature", "missing_right", "cut_starts")
        self._arrays = (parent, *(getattr(forest, n) for n in (*names, "cuts", "short_cuts")))
        vocabulary = [*WORDS, *forest.feature_names]
        traits = []
        for feature in forest.features:
            known = -1 if feature.categories is None else len(feature.categories)
            traits.append((known, len(vocabulary), feature.has_missing, 0))
            vocabulary += map(_quoted, feature.categories or ())
        self._vocabulary = np.array(vocabulary, object)
        self._traits = np.array(traits, np.int64)
        self._floors = np.array([-np.inf if f.floor is None else f.floor for f in forest.features])

    def rules(self, row: NDArray[np.float64], leaves: NDArray[np.int32]) -> list[str]:
        ends = np.empty(len(leaves), np.int64)
        used, room = -1, 1024 + 64 * len(leaves)
        while used < 0:
            words, numbers = np.empty(room, np.int64), np.empty(room)
            path, bounds = np.empty((room, 2), np.int64), np.empty((2, room), np.int64)
            scratch = (self._traits.copy(), self._floors, path, bounds, words, numbers, ends)
            used, room = spell(row, leaves, *self._arrays, *scratch), room * 4
        pieces = self._vocabulary[words[:used]]
        places = np.flatnonzero(words[:used] == NUMBER)
        # orjson prints the shortest exact form of a float many times faster than `repr`.
        printed = orjson.dumps(numbers[places], option=orjson.OPT_SERIALIZE_NUMPY)[1:-1] + b","
        pieces[places] = printed.replace(b".0,", b",").decode().split(",")[:-1]
        texts, stops = pieces.tolist(), ends.tolist()
        return ["".join(texts[a:b]) for a, b in zip([0, *stops], stops, strict=False)]

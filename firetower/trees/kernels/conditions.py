"""The conditions on each of one row's paths, merged by feature and spelt as a list of words.

A word is an index into a vocabulary (`WORDS`, then features, then categories), or `NUMBER`.
"""

from typing import Any

import numpy as np

from firetower.trees.kernels.compiling import kernel, subroutine
from firetower.trees.kernels.text import NUMBER

WORDS = (
    *("", " and ", " or ", "(", ")", " <= ", " < ", " > ", " = ", " != ", " in {", " not in {"),
    *(", ", "}", " is missing", " is not missing", ", … ", " more", " or …", "always"),
)
(AND, OR, OPEN, CLOSE, AT_MOST, BELOW, ABOVE, IS, IS_NOT, IN, NOT_IN) = range(1, 12)
(COMMA, END, MISSING, PRESENT, ELLIPSIS, MORE, OTHERS, ALWAYS) = range(12, len(WORDS))

_LEVELS_FETCHED = 24


@kernel
def spell(
    row: Any,
    leaves: Any,
    parent: Any,
    left: Any,
    split: Any,
    split_feature: Any,
    missing_right: Any,
    cut_starts: Any,
    cuts: Any,
    short_cuts: Any,
    traits: Any,
    floors: Any,
    path: Any,
    bounds: Any,
    words: Any,
    numbers: Any,
    ends: Any,
    most_listed: Any,
    most_ranges: Any,
) -> int:
    """Fills `words`, the `numbers` beside them, and each tree's end. Returns -1 if out of room.

    `traits` is, by feature: its categories (-1 for a number), the first one's word, whether it has
    missing values, and scratch. `path` and `bounds` are scratch.
    """
    # A path is a chain of cache misses. Climbing all trees together first lets them overlap.
    for tree in range(len(leaves)):
        ends[tree] = leaves[tree]
    touched = 0.0
    for _ in range(_LEVELS_FETCHED if len(cuts) else 0):
        for tree in range(len(leaves)):
            above = parent[ends[tree]]
            if above >= 0:
                ends[tree], at = above, split[above]
                cut = min(cut_starts[at], len(cuts) - 1)
                touched += cuts[cut] + short_cuts[cut] + (split_feature[at] + missing_right[at])
    numbers[0] = touched  # or the compiler would drop the reads

    used = 0
    for tree in range(len(leaves)):
        # From the leaf up, linking each step to the next one down on the same feature.
        depth, node = 0, leaves[tree]
        while parent[node] >= 0:
            if depth == len(path):
                return -1
            feature = split_feature[split[parent[node]]]
            path[depth, 0], path[depth, 1] = node, traits[feature, 3] - 1
            depth += 1
            traits[feature, 3] = depth
            node = parent[node]
        first_word = used
        for top in range(depth - 1, -1, -1):
            feature = split_feature[split[parent[path[top, 0]]]]
            step = traits[feature, 3] - 1
            if step < 0:
                continue
            traits[feature, 3] = 0
            value = row[feature]
            floor = -np.inf if value <= floors[feature] else floors[feature]

            # What is allowed, as pairs of cuts (low, high], where -1 is no bound.
            allowed, spare = bounds[0], bounds[1]
            allowed[0] = allowed[1] = -1
            size, missing = 2, True
            while step >= 0:
                node, step = path[step, 0], path[step, 1]
                own, right = split[parent[node]], node != left[parent[node]]
                missing &= (missing_right[own] != 0) == right
                first, last = np.int64(cut_starts[own]), np.int64(cut_starts[own + 1])
                while first < last and cuts[first] <= floor:
                    first, right = first + 1, not right
                if size + last - first + 2 > len(spare):
                    return -1
                size = _intersect(allowed, size, cuts, first, last, right, spare)
                allowed, spare = spare, allowed

            listed, ranges = min(most_listed, max(traits[feature, 0], 0)), min(most_ranges, size)
            if used + 2 * listed + 6 * ranges + 16 > len(words):
                return -1
            name, start = len(WORDS) + feature, used
            if used > first_word:
                words[used] = AND
                used += 1
            missing = missing and (value != value or traits[feature, 2] != 0)
            if size == 0 or (size == 2 and allowed[0] < 0 and allowed[1] < 0):
                words[used], words[used + 1] = name, PRESENT if size else MISSING
                used = start if size and missing else used + 2
                continue
            known, first_category = traits[feature, 0], traits[feature, 1]
            either = missing or (known < 0 and size > 2)
            words[used] = OPEN
            used += either
            if known < 0:
                used = _ranges(
                    allowed, size, cuts, short_cuts, value, name, words, numbers, used, most_ranges
                )
            else:
                for index in range(size):
                    edge = np.int64(cuts[allowed[index]]) + 1
                    spare[index] = edge if allowed[index] >= 0 else (known + 1) * (index & 1)
                words[used] = name
                used = _listing(
                    spare, size, known, first_category, value, words, numbers, used + 1, most_listed
                )
            if missing:
                words[used], words[used + 1], words[used + 2] = OR, name, MISSING
                used += 3
            words[used] = CLOSE
            used += either
        if used == first_word:
            if used == len(words):
                return -1
            words[used] = ALWAYS
            used += 1
        ends[tree] = used
    return used


@subroutine
def _intersect(
    allowed: Any, size: Any, cuts: Any, first: Any, last: Any, right: Any, out: Any
) -> Any:
    """`allowed`, less what the cuts from `first` to `last` send the other way."""
    made, index, upper = 0, 0, first + right
    while index < size and upper <= last:
        low, high = allowed[index], allowed[index + 1]
        if upper > first and (low < 0 or cuts[upper - 1] > cuts[low]):
            low = upper - 1
        if upper < last and (high < 0 or cuts[upper] < cuts[high]):
            high = upper
            upper += 2
        else:
            index += 2
        if low < 0 or high < 0 or cuts[low] < cuts[high]:
            out[made], out[made + 1] = low, high
            made += 2
    return made


@subroutine
def _ranges(
    allowed: Any,
    size: Any,
    cuts: Any,
    short_cuts: Any,
    value: Any,
    name: Any,
    words: Any,
    numbers: Any,
    used: Any,
    most: Any,
) -> Any:
    shown = 0
    for index in range(0, size, 2):
        low, high = allowed[index], allowed[index + 1]
        holds = (low < 0 or value > cuts[low]) and (high < 0 or value <= cuts[high])
        if shown >= most - 1 and size > 2 * most and not holds:
            continue
        if shown:
            words[used] = OR
            used += 1
        shown += 1
        if low >= 0 and high >= 0:
            words[used], words[used + 1] = NUMBER, BELOW
            numbers[used] = _printed(cuts[low], short_cuts[low], value)
            used += 2
        last = high if high >= 0 else low
        words[used], words[used + 1] = name, AT_MOST if high >= 0 else ABOVE
        words[used + 2] = NUMBER
        numbers[used + 2] = _printed(cuts[last], short_cuts[last], value)
        used += 3
    words[used] = OTHERS
    return used + (2 * shown < size)


@subroutine
def _printed(cut: Any, short: Any, value: Any) -> Any:
    return short if (value > cut) == (value > short) else cut


@subroutine
def _listing(
    runs: Any,
    size: Any,
    known: Any,
    first: Any,
    value: Any,
    words: Any,
    numbers: Any,
    used: Any,
    most: Any,
) -> Any:
    """`runs` are the allowed codes, as [start, stop) pairs. The code `known` is every other."""
    unseen = runs[size - 1] > known
    inside = -np.int64(unseen)
    for index in range(0, size, 2):
        inside += runs[index + 1] - runs[index]
    # Only a negated list covers unseen categories, but a long list gives way to a shorter one.
    count = known - inside if unseen else inside
    negated = unseen
    if value != known and count > most and 0 < known - count < count:
        negated, count = not unseen, known - count
    single = count == 1
    words[used] = (IS_NOT if negated else IS) if single else (NOT_IN if negated else IN)
    used += 1

    room = count if count <= most else most - 2
    own = np.int64(value) if count > room and not negated and value < known else -1
    listed = 0
    if own >= 0:
        words[used], words[used + 1] = first + own, COMMA
        used, listed = used + 2, 1
    for index in range(-1 if negated else 0, size, 2):
        code = runs[index] if index >= 0 else 0
        stop = runs[index + 1] if index + 1 < size else known
        while code < stop and code < known and listed < room:
            if code != own:
                words[used], words[used + 1] = first + code, COMMA
                used, listed = used + 2, listed + 1
            code += 1
    used -= 1
    if count > room:
        words[used], words[used + 1], words[used + 2] = ELLIPSIS, NUMBER, MORE
        numbers[used + 1] = count - room
        used += 3
    words[used] = END
    return used + (not single)

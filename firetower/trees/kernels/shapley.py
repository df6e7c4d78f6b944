"""Exact TreeSHAP by quadrature.

With `c` the share of cover that a leaf's path keeps at its splits on one feature, and `s` 1 if the
row meets all of those splits and else 0, let `f(t) = c (1 - t) + s t`. The leaf gives that feature
its value times the integral from 0 to 1 of `(s - c) / f` times the product of every feature's `f`.
That is a polynomial, so Gauss-Legendre points integrate it exactly. Products pass down the tree and
their sums come back up, as in Linear TreeShap (Yu et al., 2022). Every factor lies between 0 and 1
and nothing is interpolated, so rounding errors do not grow with depth.
"""

from typing import Any

import numpy as np

from firetower.trees.kernels.compiling import kernel
from firetower.trees.kernels.walk import SEARCH, search

_ZERO, _ONE, _TWO = np.uint64(0), np.uint64(1), np.uint64(2)
# Stands for `c` once the row has failed a split on the feature.
_FAILED = -1.0
_GIVEN, _ARRIVAL, _RIGHT, _BELOW = range(4)
LAYERS = 5


@kernel
def shapley(
    nodes: Any,
    roots: Any,
    cut_starts: Any,
    cut_keys: Any,
    missing_right: Any,
    share: Any,
    value: Any,
    keys: Any,
    points: Any,
    weights: Any,
    kept: Any,
    frames: Any,
    state: Any,
    found: Any,
) -> None:
    """Adds each lane's part of the Shapley values to `found`, which is (features, lanes).

    Every row visits every node. So a lane is one row at one point, and the innermost loops, over
    lanes, are vectorised. `share` is each node's part of its parent's cover.

    The rest is scratch. `kept` is `c` by feature and lane, and comes as ones. `frames` is
    (levels, 2): each open node, and how many of its children are done. `state` is (levels, LAYERS,
    lanes): the product and `c` on arrival, the row's side, and the sum below each child. Those sums
    are divided by the product, so a leaf's is its value.
    """
    lanes = np.uint64(len(points))
    for root in roots:
        if nodes[root].left == 0:
            continue
        for lane in range(lanes):
            state[0, _GIVEN, lane] = weights[lane]
        frames[0, 0], frames[0, 1] = root, 0
        level = _ZERO
        while True:
            node, done = nodes[frames[level, 0]], frames[level, 1]
            first, low, span = np.uint64(node.left), node.low, node.span
            column, own, credit = keys[node.feature], kept[node.feature], found[node.feature]
            given, arrival = state[level, _GIVEN], state[level, _ARRIVAL]
            right = state[level, _RIGHT]
            if done == 0 and span == SEARCH:
                side = _ZERO
                for lane in range(lanes):
                    if lane == 0 or column[lane] != column[lane - _ONE]:
                        side = search(column[lane], low, cut_starts, cut_keys, missing_right)
                    arrival[lane], right[lane] = own[lane], side
            elif done == 0:
                for lane in range(lanes):
                    arrival[lane] = own[lane]
                    right[lane] = 1.0 if column[lane] - low <= span else 0.0

            while done < _TWO and nodes[first + done].left == 0:
                below, leaf = state[level, _BELOW + done], value[first + done]
                for lane in range(lanes):
                    below[lane] = leaf
                done += _ONE
            if done < _TWO:
                part, taken = share[first + done], np.float64(done)
                frames[level, 1] = done + _ONE
                level += _ONE
                frames[level, 0], frames[level, 1] = first + done, 0
                product = state[level, _GIVEN]
                for lane in range(lanes):
                    c, t, meets = arrival[lane], points[lane], right[lane] == taken
                    own[lane] = c * part if meets & (c >= 0) else _FAILED
                    factor = (c * (1 - t) * part + (t if meets else 0.0)) / (c * (1 - t) + t)
                    product[lane] = given[lane] * (factor if c >= 0 else part)
                continue

            left_part, right_part = share[first], share[first + _ONE]
            lefts, rights = state[level, _BELOW], state[level, _BELOW + 1]
            # The root's sum is of no use, and goes to a spare level.
            parent = level - _ONE if level else _ONE
            above = state[parent, _BELOW + (frames[parent, 1] == _TWO)]
            for lane in range(lanes):
                c, t, on_left, on_right = arrival[lane], points[lane], lefts[lane], rights[lane]
                mean = left_part * on_left + right_part * on_right
                inverse = 1 / (c * (1 - t) + t) if c >= 0 else 0.0
                gap = ((on_right if right[lane] else on_left) - mean) * inverse
                credit[lane] += given[lane] * gap * c * inverse
                above[lane], own[lane] = mean + t * gap, c
            if not level:
                break
            level = parent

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
from firetower.trees.kernels.vectors import WIDTH, load, store, where, within
from firetower.trees.kernels.walk import SEARCH, search

_ZERO, _ONE, _TWO = np.uint64(0), np.uint64(1), np.uint64(2)
# Stands for `c` once the row has failed a split on the feature.
_FAILED = -1.0
_GIVEN, _ARRIVAL, _RIGHT, _BELOW = range(4)
LAYERS = 5
_WIDTH = np.uint64(WIDTH)
_LEAST_COVER = float(np.finfo(float).tiny)


@kernel
def weigh(
    left: Any,
    starts: Any,
    value: Any,
    share: Any,
    means: Any,
    inner: Any,
    height: Any,
    mean: Any,
) -> Any:
    """Turns `share` from each node's cover into its part of its parent's.

    Also fills in each tree's mean leaf, and returns the most levels that a tree has. The last
    three arrays are scratch, as long as the largest tree.
    """
    highest = 0
    for tree in range(len(starts) - 1):
        root, count = np.uint64(starts[tree]), _ZERO
        size = np.uint64(starts[tree + 1]) - root
        # Listing the inner nodes first spares a branch that cannot be predicted.
        for node in range(size):
            inner[count], height[node] = node, 1
            count += np.uint64(left[root + node] >= 0)
        for back in range(count):
            node = inner[count - _ONE - back]
            first = np.uint64(left[root + node])
            one, other = max(share[first], _LEAST_COVER), max(share[first + _ONE], _LEAST_COVER)
            share[first], share[first + _ONE] = one / (one + other), other / (one + other)
            height[node] = max(height[first - root], height[first - root + _ONE]) + 1
        for column in range(value.shape[1]):
            for node in range(size):
                mean[node] = value[root + node, column]
            for back in range(count):
                node = inner[count - _ONE - back]
                first = np.uint64(left[root + node])
                mean[node] = share[first] * mean[first - root]
                mean[node] += share[first + _ONE] * mean[first - root + _ONE]
            means[tree, column] = mean[0]
        highest = max(highest, height[0])
    return highest


@kernel
def shapley(
    nodes: Any,
    roots: Any,
    cut_starts: Any,
    cut_keys: Any,
    missing_right: Any,
    share: Any,
    value: Any,
    owners: Any,
    keys: Any,
    points: Any,
    weights: Any,
    kept: Any,
    frames: Any,
    state: Any,
    found: Any,
) -> None:
    """Adds each lane's part of the Shapley values to `found`, which is (features, lanes).

    Every row visits every node. So a lane is one row at one point, and the innermost loops take
    `WIDTH` lanes at once. `share` is each node's part of its parent's cover. Nodes compare
    the columns of `keys`, and `owners` gives the feature that each column was made from.

    The rest is scratch. `kept` is `c` by feature and lane, and comes as ones. `frames` is
    (levels, 2): each open node, and how many of its children are done. `state` is (levels, LAYERS,
    lanes): the product and `c` on arrival, the row's side, and the sum below each child. Those sums
    are divided by the product, so a leaf's is its value.
    """
    lanes = np.uint64(len(points))
    vectors = lanes // _WIDTH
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
            feature = owners[node.feature]
            column, own, credit = keys[node.feature], kept[feature], found[feature]
            given, arrival = state[level, _GIVEN], state[level, _ARRIVAL]
            right = state[level, _RIGHT]
            if done == 0 and span == SEARCH:
                side = _ZERO
                for lane in range(lanes):
                    if lane == 0 or column[lane] != column[lane - _ONE]:
                        side = search(column[lane], low, cut_starts, cut_keys, missing_right)
                    arrival[lane], right[lane] = own[lane], side
            elif done == 0:
                for vector in range(vectors):
                    at = vector * _WIDTH
                    store(arrival, at, load(own, at))
                    store(right, at, where(within(column, at, low, span), 1.0, 0.0))

            ends = (nodes[first].left == 0, nodes[first + _ONE].left == 0)
            done += np.uint64((done == _ZERO) & ends[0])
            done += np.uint64((done == _ONE) & ends[1])
            if done < _TWO:
                part, taken = share[first + done], np.float64(done)
                frames[level, 1] = done + _ONE
                level += _ONE
                frames[level, 0], frames[level, 1] = first + done, 0
                product = state[level, _GIVEN]
                for vector in range(vectors):
                    at = vector * _WIDTH
                    c, t, meets = load(arrival, at), load(points, at), load(right, at) == taken
                    store(own, at, where(c >= 0.0, where(meets, c * part, _FAILED), _FAILED))
                    absent = c * (1.0 - t)
                    factor = (absent * part + where(meets, t, 0.0)) / (absent + t)
                    store(product, at, load(given, at) * where(c >= 0.0, factor, part))
                continue

            left_part, right_part = share[first], share[first + _ONE]
            left_leaf, right_leaf = value[first], value[first + _ONE]
            lefts, rights = state[level, _BELOW], state[level, _BELOW + 1]
            # The root's sum is of no use, and goes to a spare level.
            parent = level - _ONE if level else _ONE
            above = state[parent, _BELOW + (frames[parent, 1] == _TWO)]
            for vector in range(vectors):
                at = vector * _WIDTH
                c, t = load(arrival, at), load(points, at)
                on_left = where(ends[0], left_leaf, load(lefts, at))
                on_right = where(ends[1], right_leaf, load(rights, at))
                mean = left_part * on_left + right_part * on_right
                inverse = where(c >= 0.0, 1.0 / (c * (1.0 - t) + t), 0.0)
                gap = (where(load(right, at) == 1.0, on_right, on_left) - mean) * inverse
                store(credit, at, load(credit, at) + load(given, at) * gap * c * inverse)
                store(above, at, mean + t * gap)
                store(own, at, c)
            if not level:
                break
            level = parent

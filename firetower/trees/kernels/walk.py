"""Rows down trees: their leaves, the sums of those leaves, and path contributions."""

from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from firetower.trees.forest import Forest

# Values become unsigned keys in the same order, with 0 for missing. A row then goes right if
# `key - low <= span`, wrapping around. That one test, which needs no branch, covers a threshold or
# an interval with missing values on either side. Other splits have `span == SEARCH`, and `low` is
# their index.
NODE = np.dtype([("low", "u8"), ("span", "u8"), ("step", "f8"), ("left", "u4"), ("feature", "u4")])
_SIGN = np.uint64(1 << 63)
_SEARCH = np.uint64(2**64 - 1)
_ZERO, _ONE = np.uint64(0), np.uint64(1)


def keys_of(values: NDArray[np.float64]) -> NDArray[np.uint64]:
    bits = (values + 0.0).view(np.uint64)
    return np.where(bits >= _SIGN, ~bits, bits | _SIGN)


def node_records(forest: Forest) -> NDArray[Any]:
    counts, missing_right = np.diff(forest.cut_starts), forest.missing_right.astype(np.bool_)
    keys = np.append(keys_of(forest.cuts), [_SEARCH, _SEARCH])
    first = np.where(counts > 0, keys[forest.cut_starts[:-1]], _SEARCH)
    last = np.where(counts > 1, keys[forest.cut_starts[:-1] + 1], _SEARCH)
    low = first + _ONE
    span = last - low + missing_right
    span[counts == 0] = 0
    searched = (counts > 2) | ((counts == 2) & missing_right) | ((counts == 0) & ~missing_right)
    low[searched], span[searched] = np.flatnonzero(searched), _SEARCH

    nodes = np.zeros(len(forest.left), NODE)
    inner = np.flatnonzero(forest.left >= 0)
    split, left = forest.split[inner], forest.left[inner]
    nodes["low"][inner], nodes["span"][inner] = low[split], span[split]
    nodes["left"][inner], nodes["feature"][inner] = left, forest.split_feature[split]
    for child in (left, left + 1):
        nodes["step"][child] = forest.value[child, 0] - forest.value[inner, 0]
    return nodes


@numba.njit(cache=True, nogil=True, error_model="numpy")  # type: ignore[untyped-decorator]
def walk(
    columns: Any,
    nodes: Any,
    roots: Any,
    tree_output: Any,
    value: Any,
    cut_starts: Any,
    cut_keys: Any,
    missing_right: Any,
    keys: Any,
    work: Any,
    sums: Any,
    leaves: Any,
    contributions: Any,
) -> None:
    """Adds to `sums`, and fills `leaves` and `contributions` unless they are empty.

    `columns` is (features, rows) of float bits. Trees take turns on a block of rows, one level at a
    time: the steps of different rows are independent, so the processor overlaps them.
    """
    features, rows = np.uint64(columns.shape[0]), np.uint64(columns.shape[1])
    outputs, width = np.uint64(sums.shape[1]), np.uint64(value.shape[1])
    block = np.uint64(work.shape[1])
    at, active = work[0], work[1]
    for start in range(_ZERO, rows, block):
        count = min(block, rows - start)
        for feature in range(features):
            for row in range(count):
                bits = columns[feature, start + row]
                key = ~bits if bits > _SIGN else bits | _SIGN
                keys[row * features + feature] = _ZERO if bits & ~_SIGN > _INFINITY else key
        added = contributions[start * features * outputs :]
        for tree in range(len(roots)):
            root, output = np.uint32(roots[tree]), np.uint64(tree_output[tree])
            for row in range(count):
                at[row], active[row] = root, row
            moving = count if nodes[root].left else _ZERO
            while moving:
                kept = _ZERO
                for index in range(moving):
                    row = np.uint64(active[index])
                    parent = at[row]
                    node = nodes[parent]
                    cell = row * features + node.feature
                    key = keys[cell]
                    right = key - node.low <= node.span
                    if node.span == _SEARCH:
                        right = _search(key, node.low, cut_starts, cut_keys, missing_right)
                    child = np.uint64(node.left) + np.uint64(right)
                    at[row], active[kept] = child, row
                    kept += np.uint64(nodes[child].left != 0)
                    if len(added) == 0:
                        continue
                    if outputs == _ONE:
                        added[cell] += nodes[child].step
                    else:
                        for k in range(width):
                            added[cell * outputs + output + k] += value[child, k] - value[parent, k]
                moving = kept
            if len(sums):
                for row in range(count):
                    for k in range(width):
                        sums[start + row, output + k] += value[at[row], k]
            if len(leaves):
                for row in range(count):
                    leaves[start + row, tree] = at[row]


_INFINITY = np.uint64(0x7FF << 52)


@numba.njit(inline="always")  # type: ignore[untyped-decorator]
def _search(key: Any, split: Any, cut_starts: Any, cut_keys: Any, missing_right: Any) -> Any:
    low = first = np.uint64(cut_starts[split])
    high = np.uint64(cut_starts[split + _ONE])
    while low < high:
        middle = (low + high) >> _ONE
        if cut_keys[middle] < key:
            low = middle + _ONE
        else:
            high = middle
    return missing_right[split] != 0 if key == _ZERO else (low - first) & _ONE != _ZERO

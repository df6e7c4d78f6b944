"""CatBoost, read from its JSON export, as far as each split is on one column."""

import json
import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from firetower.trees.calibration import Link
from firetower.trees.hashed_categories import unnamed
from firetower.trees.importers.source import InputHandling, SourceModel, SourceTree, unsupported

_LINKS: dict[str, Link] = {
    **dict.fromkeys(("RMSE", "MAE", "Quantile", "Expectile", "Huber"), "identity"),
    **dict.fromkeys(("MAPE", "Lq", "LogCosh"), "identity"),
    **dict.fromkeys(("Poisson", "Tweedie"), "log"),
    **dict.fromkeys(("Logloss", "CrossEntropy"), "logit"),
    "MultiClass": "softmax",
}
# A table of statistics is keyed by a category's hash times the square of this, modulo 2⁶⁴.
_FROM_KEY = pow(0x4906BA494954CB65, -2, 2**64)
_EMPTY_KEY = 2**64 - 1


class _Split(NamedTuple):
    column: int
    threshold: float = 0.0
    missing_left: bool = False
    places: tuple[int, ...] | None = None


def read(model: Any) -> SourceModel | None:
    if not (library := sys.modules.get("catboost")) or not isinstance(model, library.CatBoost):
        return None
    if model.get_text_feature_indices() or model.get_embedding_feature_indices():
        raise unsupported("CatBoost", "text or embedding features", "Fit it without them.")
    with TemporaryDirectory() as folder:
        model.save_model(str(path := Path(folder, "model.json")), format="json")
        saved = json.loads(path.read_bytes())
    loss = saved["model_info"]["params"]["loss_function"]["type"]
    if loss not in _LINKS:
        raise unsupported("CatBoost", f"the loss {loss!r}", f"Use one of {', '.join(_LINKS)}.")
    splits, levels = _splits(saved["features_info"], saved.get("ctr_data", {}))
    scale, bias = saved["scale_and_bias"]
    shapes = [
        *(_symmetric(tree, len(bias)) for tree in saved.get("oblivious_trees", ())),
        *map(_nested, saved.get("trees", ())),
    ]
    trees = [
        replace(tree, value=tree.value[:, [output]], output=output).from_leaves(scale)
        for tree in (_tree(*shape, splits) for shape in shapes)
        for output in range(len(bias))
    ]
    return SourceModel(
        trees=trees,
        compared_as=np.float32,
        link=_LINKS[loss],
        intercept=np.array(bias, np.float64),
        handling=InputHandling(levels, hashed=True),
        training_rows=None,
    )


def _splits(
    features: Mapping[str, Any], tables: Mapping[str, Any]
) -> tuple[list[_Split], dict[int, NDArray[Any]]]:
    """In the order of `split_index`, and the categories of each column."""
    categorical, statistics = features.get("categorical_features", []), features.get("ctrs", [])
    if any(len(own["elements"]) > 1 for own in statistics):
        raise unsupported(
            "CatBoost",
            "splits on combinations of columns",
            "Fit it with max_ctr_complexity=1.",
        )
    counts = {name: _counts(table) for name, table in tables.items()}
    known = [dict.fromkeys(map(unnamed, own.get("values", ()))) for own in categorical]
    for own in statistics:
        known[own["elements"][0]["cat_feature_index"]] |= dict.fromkeys(counts[own["identifier"]])

    splits = [
        _Split(own["flat_feature_index"], border, own["nan_value_treatment"] != "AsTrue")
        for own in features.get("float_features", ())
        for border in own["borders"] or ()
    ]
    for own, names in zip(categorical, known, strict=True):
        # Place 0 is that of an unknown category. The one that a split names goes right.
        for place in range(1, len(own.get("values", ())) + 1):
            others = tuple(other for other in range(len(names) + 1) if other != place)
            splits.append(_Split(own["flat_feature_index"], places=others))
    for own in statistics:
        index, table = own["elements"][0]["cat_feature_index"], tables[own["identifier"]]
        never = [0] * (table["hash_stride"] - 1)
        rows = [never, *(counts[own["identifier"]].get(name, never) for name in known[index])]
        values = _statistic(own, np.array(rows, np.float32), table["counter_denominator"])
        for border in own["borders"]:
            places = tuple(np.flatnonzero(values <= np.float32(border)).tolist())
            splits.append(_Split(categorical[index]["flat_feature_index"], places=places))
    columns = (own["flat_feature_index"] for own in categorical)
    return splits, {c: np.array(list(own), object) for c, own in zip(columns, known, strict=True)}


def _counts(table: Mapping[str, Any]) -> dict[str, list[float]]:
    cells, stride = table["hash_map"], table["hash_stride"]
    return {
        unnamed(key * _FROM_KEY): cells[at + 1 : at + stride]
        for at in range(0, len(cells), stride)
        if (key := int(cells[at])) != _EMPTY_KEY
    }


def _statistic(own: Mapping[str, Any], counts: NDArray[np.float32], rows: int) -> NDArray[Any]:
    """For each category, in single precision as CatBoost computes it."""
    kind, at = own["ctr_type"], own["target_border_idx"]
    if kind in ("Counter", "FeatureFreq"):
        part, whole = counts[:, 0], np.full(len(counts), rows, np.float32)
    elif kind in ("Borders", "Buckets"):
        part = counts[:, at + 1 :].sum(axis=1) if kind == "Borders" else counts[:, at]
        whole = counts.sum(axis=1)
    else:
        raise unsupported("CatBoost", f"the statistic {kind!r}", "Use Borders, Buckets or Counter.")
    share = (part + own["prior_numerator"]) / (whole + own["prior_denomerator"])
    return np.asarray((share + own["shift"]) * own["scale"])


_Shape = tuple[NDArray[Any], NDArray[Any], NDArray[Any], NDArray[Any]]
"""By node: its left child, which the right one follows, its split, its values and its weight."""


def _symmetric(tree: Mapping[str, Any], outputs: int) -> _Shape:
    """The last split is the root, as in CatBoost's own SHAP values."""
    levels = np.array([split["split_index"] for split in tree["splits"] or ()][::-1], np.intp)
    inner = 2 ** len(levels) - 1
    left, split = np.full((2, 2 * inner + 1), -1)
    left[:inner] = 2 * np.arange(inner) + 1
    split[:inner] = np.repeat(levels, 2 ** np.arange(len(levels)))
    value = np.vstack([np.zeros((inner, outputs)), np.reshape(tree["leaf_values"], (-1, outputs))])
    return left, split, value, np.append(np.zeros(inner), tree["leaf_weights"])


def _nested(root: Mapping[str, Any]) -> _Shape:
    nodes, left = [root], []
    for node in nodes:
        left.append(len(nodes) if "split" in node else -1)
        nodes += [node["left"], node["right"]] if "split" in node else []
    split = [node["split"]["split_index"] if "split" in node else -1 for node in nodes]
    value = np.broadcast_arrays(*(np.ravel(node.get("value", 0.0)) for node in nodes))
    weight = [node.get("weight", 0.0) for node in nodes]
    return np.array(left), np.array(split), np.array(value, float), np.array(weight, float)


def _tree(
    left: NDArray[Any],
    split: NDArray[Any],
    value: NDArray[Any],
    cover: NDArray[Any],
    splits: list[_Split],
) -> SourceTree:
    for node in np.flatnonzero(left >= 0)[::-1].tolist():
        cover[node] = cover[left[node]] + cover[left[node] + 1]
    own = [splits[index] if index >= 0 else _Split(0) for index in split.tolist()]
    return SourceTree(
        left=left,
        right=left + 1,
        column=np.array([node.column for node in own]),
        threshold=np.array([node.threshold for node in own], np.float32).astype(np.float64),
        missing_left=np.array([node.missing_left for node in own]),
        value=value,
        cover=cover,
        support=np.zeros(len(left), np.int32),
        output=0,
        sets={at: node.places for at, node in enumerate(own) if node.places is not None},
    )

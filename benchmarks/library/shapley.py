"""S3: exact TreeSHAP against the faster of shap and woodelf, set-up included."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import joblib
import numpy as np
import shap

from benchmarks.harness import Row, faster, in_turn, peer, weighed
from benchmarks.library.explanations import TREES, forest_and_rows
from benchmarks.traffic import traffic
from firetower import Explainer

DEPTH, ROWS = 12, 1_000
WOODELF = Path(__file__).parents[1] / "peers" / "woodelf_shap.py"


def measure(forest, values: np.ndarray, path: Path) -> Iterator[Row]:
    def explain() -> np.ndarray:
        return Explainer(forest).contributions(values, method="shap")[1]

    def explain_by_shap() -> np.ndarray:
        return shap.TreeExplainer(forest).shap_values(values, check_additivity=False)[:, :, 1]

    with peer("woodelf").start(WOODELF, path, len(values)) as woodelf:
        # A run of many seconds gains nothing from a warm-up or a median, so it is made once.
        if len(values) > 1:
            (ours,), by_shap = in_turn(explain, repeats=3, weigh=True), weighed(explain_by_shap)
        else:
            ours, by_shap = in_turn(explain, explain_by_shap, repeats=9, weigh=True)
        by_woodelf = woodelf()
    np.testing.assert_allclose(ours.result, by_shap.result, rtol=0, atol=1e-9)
    # woodelf explains the first class, in single precision.
    np.testing.assert_allclose(ours.result, np.negative(by_woodelf.result), rtol=0, atol=1e-4)
    work = f"TreeSHAP with set-up, {len(values):,} × {TREES} trees of depth {DEPTH}"
    peers = [("shap", by_shap), ("woodelf", by_woodelf)]
    quicker, slower = sorted(peers, key=lambda each: each[1].seconds)
    yield faster("S3", work, ours, quicker, 5)
    yield faster("S3", work, ours, slower, None)


def once_set_up(forest, row: np.ndarray) -> Row:
    """What a lookup in a running service costs."""
    explainer, other = Explainer(forest), shap.TreeExplainer(forest)
    ours, theirs = in_turn(
        lambda: explainer.contributions(row, method="shap"),
        lambda: other.shap_values(row, check_additivity=False),
        weigh=True,
    )
    return faster("S3", "TreeSHAP of one row, once set up", ours, ("shap", theirs), None)


def in_a_pipeline() -> Row:
    """shap explains the encoded columns, which here are the features in another order."""
    source = traffic()
    (encoder, forest), row = source.pipeline, source.rows(0, 1)[source.features].to_pandas()
    ours, theirs = in_turn(
        lambda: Explainer(source.pipeline).contributions(row, method="shap")[1],
        lambda: shap.TreeExplainer(forest).shap_values(
            encoder.transform(row), check_additivity=False
        ),
        repeats=9,
        weigh=True,
    )
    order = [source.features.index(n.partition("__")[2]) for n in encoder.get_feature_names_out()]
    np.testing.assert_allclose(ours.result[:, order], theirs.result[:, :, 1], rtol=0, atol=1e-9)
    work = "TreeSHAP with set-up, one row through S6's pipeline"
    return faster("S3", work, ours, ("shap", theirs), None)


def run() -> Iterator[Row]:
    forest, values = forest_and_rows(DEPTH)
    with tempfile.TemporaryDirectory() as folder:
        joblib.dump((forest, values[:ROWS]), path := Path(folder) / "forest.joblib")
        for rows in (1, ROWS):
            yield from measure(forest, values[:rows], path)
    yield once_set_up(forest, values[:1])
    yield in_a_pipeline()

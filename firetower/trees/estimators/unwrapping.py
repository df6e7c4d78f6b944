"""The models inside pipelines, searches, threshold wrappers, ensembles and calibrations."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import sklearn
from scipy import sparse
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import BaggingClassifier, BaggingRegressor, VotingClassifier, VotingRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import Pipeline

from firetower.trees.calibration import Calibration, Curve, Member
from firetower.trees.forest import Forest
from firetower.trees.importers import lightgbm_trees, sklearn_forests, xgboost_trees
from firetower.trees.importers.source import UnconvertibleError
from firetower.trees.validation import MAX_MEMBERS

Steps = list[tuple[str, Any]]
"""Each with its path. The last is the model."""

LIBRARIES = ("sklearn.", "lightgbm.", "xgboost.", "catboost.", "imblearn.", "firetower.")
# From 1.10 on, a calibration reads `predict_proba` where there is one, and takes its log-odds.
_PREFERS_PROBABILITIES = tuple(map(int, sklearn.__version__.split(".")[:2])) >= (1, 10)


def _is_customised(step: Any) -> bool:
    """Whether a class from elsewhere, such as the user's subclass, has a say in its outputs."""
    return any(
        not kind.__module__.startswith(LIBRARIES)
        and any("predict" in name or name == "decision_function" for name in vars(kind))
        for kind in type(step).__mro__
    )


def as_estimator(model: Any) -> Any:
    return lightgbm_trees.as_estimator(model) or xgboost_trees.as_estimator(model) or model


class ColumnSubset:
    """The columns that bagging drew for a member, as the array that it gives it."""

    def __init__(self, bagging: Any, columns: Any) -> None:
        self.columns = columns
        self.n_features_in_ = bagging.n_features_in_
        self.feature_names_in_ = getattr(bagging, "feature_names_in_", None)

    def transform(self, table: Any) -> Any:
        return (table.tocsr() if sparse.issparse(table) else np.asarray(table))[:, self.columns]


class Ensemble(NamedTuple):
    """A vote, bagging, one-vs-rest, a transformed target or a calibration."""

    model: Any
    members: "list[Ensemble | int]"
    """A number is a place in `Unwrapped.members`."""


@dataclass
class Unwrapped:
    members: list[Steps] = field(default_factory=list)
    """One, unless there is an ensemble."""
    ensemble: Ensemble | None = None
    thresholded: Any = None
    customised: bool = False

    def flattened(self, step: Any, path: str = "") -> Steps:
        self.customised |= _is_customised(step)
        if isinstance(step, FrozenEstimator):
            return self.flattened(step.estimator, path)
        if isinstance(step, Pipeline):
            *before, last = step.steps
            if hasattr(type(step), "fit_resample"):
                # imbalanced-learn runs its samplers only while fitting.
                before = [(name, s) for name, s in before if not hasattr(s, "fit_resample")]
            inner = (
                self.flattened(s, f"{path}/{name}".removeprefix("/")) for name, s in (*before, last)
            )
            return [part for parts in inner for part in parts]
        if isinstance(step, FixedThresholdClassifier | TunedThresholdClassifierCV):
            self.thresholded = self.thresholded or step
            return self.flattened(getattr(step, "estimator_", step.estimator), path)
        if hasattr(step, "best_estimator_"):
            return self.flattened(step.best_estimator_, path)
        return [] if step is None or isinstance(step, str) else [(path, step)]

    def taken_apart(self, steps: Steps, *, outermost: bool = False) -> Ensemble | int:
        *before, (path, model) = steps
        inner: list[Steps]
        # A threshold inside an ensemble or a calibration decides nothing.
        inside = Unwrapped()
        if outermost and hasattr(model, "calibrated_classifiers_"):
            inner = [inside.flattened(own.estimator, path) for own in model.calibrated_classifiers_]
        elif isinstance(model, TransformedTargetRegressor) and hasattr(model, "regressor_"):
            inner = [inside.flattened(model.regressor_, path)]
        elif not _is_ensemble(model):
            self.members.append(steps)
            return len(self.members) - 1
        elif isinstance(model, BaggingClassifier | BaggingRegressor):
            inner = [
                [(path, ColumnSubset(model, columns)), *inside.flattened(own, path)]
                for own, columns in zip(model.estimators_, model.estimators_features_, strict=True)
            ]
        else:
            inner = [inside.flattened(own, path) for own in model.estimators_]
        self.customised |= inside.customised
        return Ensemble(model, [self.taken_apart([*before, *own]) for own in inner])


def _is_ensemble(model: Any) -> bool:
    """Whether its output follows from those of members that are converted one by one."""
    if not 0 < len(getattr(model, "estimators_", ())) <= MAX_MEMBERS:
        return False
    if isinstance(model, BaggingClassifier | BaggingRegressor):
        return not sklearn_forests.bagged_trees(model)
    if isinstance(model, OneVsRestClassifier):
        return not model.multilabel_
    return isinstance(model, VotingClassifier | VotingRegressor)


def unwrap(estimator: Any) -> Unwrapped:
    found = Unwrapped()
    structure = found.taken_apart(found.flattened(estimator), outermost=True)
    found.ensemble = structure if isinstance(structure, Ensemble) else None
    return found


def calibration_of(calibrated: Any, forests: list[Forest], margin_scale: float) -> Calibration:
    """`margin_scale` is how many times the models' `decision_function` their margins are."""
    fitted = calibrated.calibrated_classifiers_
    inner, floor = fitted[0].estimator, None
    on_margin = hasattr(inner, "decision_function")
    if _PREFERS_PROBABILITIES and hasattr(inner, "predict_proba"):
        on_margin = False
        if fitted[0].method != "isotonic":
            floor = float(np.finfo(np.float32 if forests[0].single_precision else np.float64).eps)
    margin_scale = margin_scale if on_margin else 1.0
    members = []
    for own, forest in zip(fitted, forests, strict=True):
        if not np.array_equal(own.estimator.classes_, calibrated.classes_):
            raise UnconvertibleError(
                "A fold of the calibration lacks a class. Calibrate with ensemble=False."
            )
        shared = {"trees": forest.trees, "intercept": forest.intercept.tolist()}
        if own.method == "temperature":
            # scikit-learn gives two classes the logits -margin and +margin.
            twice = 2 if on_margin and forest.outputs == 1 else 1
            sharpness = twice * float(own.calibrators[0].beta_) / margin_scale
            members.append(Member.model_validate({**shared, "sharpness": sharpness}))
        else:
            curves = [_curve(calibrator, margin_scale) for calibrator in own.calibrators]
            members.append(Member.model_validate({**shared, "curves": curves}))
    return Calibration(on_margin=on_margin, members=tuple(members), floor=floor)


def _curve(calibrator: Any, margin_scale: float) -> Curve:
    if hasattr(calibrator, "a_"):
        return Curve(slope=-float(calibrator.a_) / margin_scale, offset=-float(calibrator.b_))
    inputs = calibrator.X_thresholds_.astype(np.float64) * margin_scale
    return Curve(inputs=inputs.tolist(), outputs=calibrator.y_thresholds_.tolist())

"""What `Explainer` does for an estimator that has no exact form as trees."""

import logging

import polars as pl

from firetower.contract.results.explanations import Explanation, Method
from firetower.trees.estimators.calling import EstimatorCall
from firetower.trees.explaining.engine import ForestEngine
from firetower.trees.surrogate.explaining import explain, unfaithful
from firetower.trees.surrogate.querying import Queries, SchemaReader

_log = logging.getLogger(__name__)


class SurrogateExplainer:
    def __init__(self, reference: EstimatorCall, classes: tuple[str, ...]) -> None:
        """`classes` are the estimator's, in the order in which to explain them."""
        reference.infer_types()
        self._reference, facts = reference, reference.model.facts(reference.names)
        self._reader = SchemaReader(_inputs(reference), reference.options, facts)
        forest = Queries(reference).surrogate(self._reader.reference)
        self.engine = ForestEngine(forest.with_classes(classes))
        assert forest.fidelity is not None
        if not forest.fidelity.faithful:
            _log.warning("%s Do not trust its contributions.", unfaithful(forest.fidelity))

    def features(self, call: EstimatorCall) -> pl.DataFrame:
        return self._reader.features(_inputs(call))

    def explain(
        self, call: EstimatorCall, explained_class: str | None, method: Method
    ) -> Explanation:
        """The estimator is asked too, for the unexplained rest."""
        features, classes, logged = self.features(call), self.engine.forest.classes, None
        if features.height == 1:
            own = EstimatorCall(
                call.model, call.table, call.names, call.options, self._reference.types
            ).outputs()[0]
            logged = own[[call.model.classes.index(name) for name in classes] or [0]]
            logged = logged if len(classes) > 2 else logged[-1]
        return explain(
            self.engine, features, logged=logged, explained_class=explained_class, method=method
        )


def _inputs(call: EstimatorCall) -> pl.DataFrame:
    return pl.DataFrame(call.columns)

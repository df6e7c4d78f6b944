"""The advice to retrain, as a Prometheus series."""

from collections.abc import Sequence
from dataclasses import replace

from firetower.checks.base import Metric, Sample
from firetower.store import Store
from firetower.store.queries.results import Published

_ADVISED = Metric(
    "firetower_retrain_advised",
    "1 while an active version's latest remedies advise a retraining; absent until any are known.",
)
ADVICE_METRICS = {_ADVISED.name: _ADVISED}


def with_advice(store: Store, versions: Sequence[Published]) -> list[Published]:
    advised = store.adviser.retraining()
    return [
        replace(each, samples=[*each.samples, Sample(_ADVISED.name, {}, float(advised[key]))])
        if (key := (each.model, each.version)) in advised
        else each
        for each in versions
    ]

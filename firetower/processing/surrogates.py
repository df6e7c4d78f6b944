"""Fitting a surrogate to the reference's scores, once for each baseline."""

import logging

from firetower.checks.surrogate.fitting import fitted_to_scores
from firetower.store.db.writes import Writes
from firetower.store.models.surrogates import store_surrogate
from firetower.store.queries.history import History

_log = logging.getLogger(__name__)


def fit_surrogate(history: History, writes: Writes) -> None:
    baseline, fitted = history.baseline, None
    try:
        fitted = baseline.prepared(fitted_to_scores)
    except MemoryError:
        raise
    except Exception:  # alerts must not wait for explanations
        _log.exception("No surrogate could be fitted for %s", history.version.model)
    store_surrogate(writes, history.version, fitted, baseline.surrogate or fitted)

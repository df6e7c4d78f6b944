"""One module per model family. Its `read(model)` returns a `SourceModel`, or None for others.

An importer only copies trees out of its library. Folding in the preprocessing, laying out the
nodes and validating them are shared.
"""

from typing import Any

from firetower.trees.importers import sklearn_forests
from firetower.trees.importers.source import SourceModel, UnconvertibleError

IMPORTERS = (sklearn_forests.read,)


def import_model(model: Any) -> SourceModel:
    for read in IMPORTERS:
        if (source := read(model)) is not None:
            return source
    if hasattr(model, "best_estimator_"):
        mend = "Pass its `best_estimator_`."
    else:
        mend = "Use a scikit-learn decision tree, random forest or extra trees."
    raise UnconvertibleError(f"The model, a {type(model).__name__}, cannot be explained. {mend}")

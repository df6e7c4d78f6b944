"""Explanations straight from a fitted estimator, with no service."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from firetower.contract.errors import InvalidInputError
from firetower.contract.explanations import Explanation
from firetower.trees.engine import ForestEngine

__all__ = ["Explainer", "ForestEngine"]

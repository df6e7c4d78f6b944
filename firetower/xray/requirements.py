"""How a part of the X-ray says that it cannot be computed."""

FEWEST_ROWS = 100

EXACT_TREES = "It needs the model's trees: register an estimator that Firetower can convert."
TREES = "It needs the model's trees, or a surrogate that follows the model well."
OUTPUTS = "It needs the model's scores or decisions, or its trees."


class MissingRequirementError(Exception):
    """The message says what is lacking. The other parts go ahead."""

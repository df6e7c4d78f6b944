"""How a part of the X-ray says that it cannot be computed."""

FEWEST_ROWS = 100

TREES = "It needs the model's trees: pass the estimator when you register."
OUTPUTS = "It needs the model's scores or decisions, or its trees."


class NeedsError(Exception):
    """The message says what is lacking. The other parts go ahead."""

"""What a whole model has learned: importance, dependence, an additive view and an audit."""

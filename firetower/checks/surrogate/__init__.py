"""The surrogate of a model without exact trees: getting one, and watching its fidelity."""

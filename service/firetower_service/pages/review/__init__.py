"""A periodic review of a model, as one file to print and sign."""

"""Tree models as data: the flat format, its importers, and the kernels that explain predictions."""

"""The outcomes to expect, learnt from the labelled reference, and how surely."""

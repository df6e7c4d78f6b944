"""Boosted trees that imitate a model which has no exact form as trees."""

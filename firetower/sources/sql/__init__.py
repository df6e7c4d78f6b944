"""A table or a query at any SQLAlchemy URL."""

"""What users say about a model, and the schema that follows from it."""

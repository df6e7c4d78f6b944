"""What would help a model, and by how much: each remedy is tried on later rows."""

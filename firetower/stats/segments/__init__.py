"""Sequential tests of many segments at once."""

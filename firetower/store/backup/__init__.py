"""Copying a whole database: into a file, out of one, or into another database."""

"""Other tools of the stack. Each module imports its tool only when it is used."""

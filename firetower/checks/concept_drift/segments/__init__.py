"""The parts of the input space in which outcomes are watched."""

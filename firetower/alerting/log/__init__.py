"""The prediction log as the engine reads it: by event time, in steps."""

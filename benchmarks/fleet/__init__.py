"""Many models and many versions, against the last release."""

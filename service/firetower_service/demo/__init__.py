"""The flight-delay demo."""

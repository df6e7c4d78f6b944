"""Whether one version may replace another. docs/methods/gate.md has the reasoning."""

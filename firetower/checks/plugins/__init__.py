"""Topics that other packages add through the entry point `firetower.checks`."""

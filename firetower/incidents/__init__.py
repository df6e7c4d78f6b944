"""From rows to findings, and from findings to incidents."""

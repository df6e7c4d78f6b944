"""From findings to incidents, and what users are told of them."""

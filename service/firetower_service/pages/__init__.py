"""The pages, rendered on the server. docs/pages.md describes them."""

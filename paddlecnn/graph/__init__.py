"""A network as plain data: its ops, their shapes and weights, and the builder that records it."""

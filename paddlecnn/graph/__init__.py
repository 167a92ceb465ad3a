"""A network as plain data: its ops, their shapes and parameters, and the builder that records it."""

"""Turns a graph into the ops of a static program. The CPU's tuned lowering is in `cpu`."""

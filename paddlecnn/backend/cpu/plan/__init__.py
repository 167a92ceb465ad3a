"""Runs CPU programs in memory that is planned ahead, one program on each core.

Paddle's executor allocates every result, and wakes a thread to free it. Its own threads pass work
from core to core. Both leave the caches cold. Here each tensor has a fixed place that is reused as
soon as it is free, and each core keeps to its own images.
"""

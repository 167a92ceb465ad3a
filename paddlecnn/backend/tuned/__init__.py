"""The tuned CPU lowering: the same function as the plain one, from the ops that a CPU does well.

Paddle's matrix products, row copies and same-shape arithmetic are fast on a CPU. Its convolutions,
pools, broadcasts and most of its gradient kernels are not, and use one core. So this lowering
writes both passes in the fast ops, and divides the batch into towers, which the executor runs side
by side. A tower's map is kept as [pixels, pictures, channels].
"""

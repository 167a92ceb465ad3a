"""The tuned CPU lowering: the same function as the plain one, from the ops that a CPU does well.

Paddle's matrix products, row copies and same-shape arithmetic are fast on a CPU. Its convolutions,
pools, broadcasts and most of its gradient kernels are not, and use one core. So this lowering
writes both passes in the fast ops. Each core runs a replica, which takes its images one
micro-batch at a time. A feature map is kept as [pixels, images, channels].
"""

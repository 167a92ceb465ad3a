"""Choices that several layers and commands share. This module is quick to import."""

from typing import Literal

Fit = Literal["stretch", "pad", "crop"]
Resample = Literal["lanczos", "bicubic"]
Precision = Literal["float32", "bfloat16"]
"""Of prediction on the CPU."""

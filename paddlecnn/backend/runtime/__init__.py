"""Starts Paddle, finds devices, holds tensors, and hides what differs between Paddle's versions."""

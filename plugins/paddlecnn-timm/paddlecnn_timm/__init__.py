"""Turns the CNNs of timm into paddlecnn graphs."""

"""Turns one image, in any format, into the pixels that a network sees."""

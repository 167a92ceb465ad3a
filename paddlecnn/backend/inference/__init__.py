"""Saves and runs inference models."""

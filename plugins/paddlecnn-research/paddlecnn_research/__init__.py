"""Readers for research data sets and annotation tools with their own index files."""

"""Datasets and samples as text and HTML."""

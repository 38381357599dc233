"""Joins: side datasets, tables and files, matched to samples by value."""

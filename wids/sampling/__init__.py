"""Integers only: the order of an epoch, its division among ranks, and the samplers over both."""

"""The order of an epoch, in integers, and the samplers over it."""

"""Bytes to members: the header scan and `MMIndexedTar`."""

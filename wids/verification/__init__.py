"""`verify`: finding every fault of a dataset."""

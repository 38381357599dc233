"""A descriptor's nested `weight` values, as each part's share of an epoch."""

import itertools
from collections.abc import Sequence

from wids.catalog.descriptor import Part


def shares_of(parts: Sequence[Part], sizes: Sequence[int]) -> Sequence[float | None]:
    """Siblings split their parent's share by weight (1 where it is missing), or else by size."""
    shares = [0.0] * len(parts)

    def split(members: list[int], depth: int, share: float) -> bool:
        """Hand `share` down to these parts, and say whether any weight had a say in it."""
        if len(parts[members[0]].weights) == depth:
            shares[members[0]] = share
            return False
        by_sibling = itertools.groupby(members, lambda at: parts[at].weights[depth])
        siblings = [(weight, list(group)) for (_, weight), group in by_sibling]
        weighted = len(siblings) > 1 and any(weight is not None for weight, _ in siblings)
        pulls = [
            (1.0 if weight is None else weight) if weighted else sum(sizes[at] for at in group)
            for weight, group in siblings
        ]
        total = sum(pulls) or 1
        for (_, group), pull in zip(siblings, pulls, strict=True):
            weighted |= split(group, depth + 1, share * (pull / total))
        return weighted

    return shares if split(list(range(len(parts))), 0, 1.0) else [None] * len(parts)

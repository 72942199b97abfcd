"""Shamir's (1979) sharing of a 32-byte secret: any `threshold` shares give it, and fewer say nothing of it."""

import math
import secrets
from collections.abc import Iterable, Mapping

SECRET_BYTES = 32
SHARE_BYTES = 33
_PRIME = 2**256 + 297
"""The first above every secret."""


def split_secret(secret: bytes, threshold: int, holders: Iterable[int]) -> dict[int, bytes]:
    """Holders are numbered from zero."""
    coefficients = [*(secrets.randbelow(_PRIME) for _ in range(threshold - 1)), int.from_bytes(secret)]
    shares = {}
    for holder in holders:
        value = 0
        for coefficient in coefficients:
            value = (value * (holder + 1) + coefficient) % _PRIME
        shares[holder] = value.to_bytes(SHARE_BYTES)
    return shares


def join_secret(shares: Mapping[int, bytes]) -> bytes:
    """Lagrange's interpolation at zero. Wrong shares give a wrong secret, and no error."""
    secret = 0
    for holder, share in shares.items():
        others = [other for other in shares if other != holder]
        above, below = math.prod(other + 1 for other in others), math.prod(other - holder for other in others)
        secret += int.from_bytes(share) * above * pow(below, -1, _PRIME)
    return (secret % _PRIME % 2 ** (8 * SECRET_BYTES)).to_bytes(SECRET_BYTES)

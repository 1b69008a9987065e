"""The priorities of the files of patterns."""

from __future__ import annotations

from enum import IntEnum


class Order(IntEnum):
    """What only removes comes first, and what moves rounding last."""

    IDENTITIES = 90
    FOLDING = 80
    NO_OPS = 70
    SIZES = 60
    CHAINS = 50
    TRANSPOSES = 40
    FUSIONS = 30
    LAYERS = 20

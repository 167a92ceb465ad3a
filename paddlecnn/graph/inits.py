"""How a parameter's initial values are drawn."""

import msgspec


class _Init(msgspec.Struct, frozen=True, tag=str.lower, tag_field="kind"):
    pass


class He(_Init, frozen=True):
    """Normal, with std sqrt(2 / fan-in)."""


class Glorot(_Init, frozen=True):
    """Uniform, within sqrt(6 / (fan-in + fan-out)) of zero."""


class Normal(_Init, frozen=True):
    """Normal with a given std; if truncated, within two stds of zero."""

    deviation: float
    truncated: bool = False


class Constant(_Init, frozen=True):
    """One value throughout."""

    value: float


class Identity(_Init, frozen=True):
    """A convolution whose first filters pass their input on; any further ones start small."""


class Whitening(_Init, frozen=True):
    """Filters that decorrelate patches of the training images, followed by their negatives.

    For a convolution on the images themselves, with up to 2 * channels * kernel area filters.
    """


Init = He | Glorot | Normal | Constant | Identity | Whitening

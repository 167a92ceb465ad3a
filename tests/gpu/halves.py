"""Stand-ins for a card: the mixed-precision lowering in forms that a CPU can run."""

import os

from paddlecnn.backend.lowering.mixed import MixedLowering
from paddlecnn.backend.runtime.startup import paddle
from paddlecnn.backend.verify import Trial


class InFloat32(MixedLowering):
    """The same NHWC program, with nothing rounded."""

    def narrow(self, x):
        return x


class Emulated(MixedLowering):
    """Every value that a GPU would hold in float16 is rounded to it, and so is its gradient."""

    def narrow(self, x):
        return paddle.cast(super().narrow(x), "float32")

    def _apply(self, node, inputs, own):
        return self.narrow(super()._apply(node, inputs, own))


class Crashing(Trial):
    def fault(self, place, lowering):
        if lowering == "mixed":
            os.abort()
        return super().fault(place, lowering)

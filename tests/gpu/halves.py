"""The mixed-precision lowering in forms that a CPU can run."""

from paddlecnn.backend.mixed import MixedLowering
from paddlecnn.backend.startup import paddle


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

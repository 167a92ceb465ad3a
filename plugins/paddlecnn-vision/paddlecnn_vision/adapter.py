"""What Paddle's networks need in order to take any pictures and return logits alone."""

from typing import Any

import paddle


class Adapter(paddle.nn.Layer):  # type: ignore[misc]
    def __init__(self, network: Any, grey: bool) -> None:
        super().__init__()
        self.network = network
        self.grey = grey

    def forward(self, images: Any) -> Any:
        output = self.network(paddle.concat([images] * 3, axis=1) if self.grey else images)
        # GoogLeNet has two side heads. The paper weights their losses by 0.3, and so do we
        # their logits, since there is one loss.
        if isinstance(output, tuple | list):
            main, first, second = output
            return main + 0.3 * (first + second)
        return output

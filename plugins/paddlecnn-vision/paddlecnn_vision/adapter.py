"""What Paddle's networks need in order to take any images and return logits alone."""

from typing import Any

import paddle


class Adapter(paddle.nn.Layer):  # type: ignore[misc]
    def __init__(self, network: Any, channels: int) -> None:
        super().__init__()
        self.network = network
        self.channels = channels

    def forward(self, images: Any) -> Any:
        if images.shape[1] != self.channels:
            images = paddle.concat([images.mean(axis=1, keepdim=True)] * self.channels, axis=1)
        output = self.network(images)
        # GoogLeNet has two side heads. The paper weights their losses by 0.3, and so do we
        # their logits, since there is one loss.
        if isinstance(output, tuple | list):
            main, first, second = output
            return main + 0.3 * (first + second)
        return output

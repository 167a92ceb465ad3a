"""An nn.Layer with what a real one has: statistics, dropout, shared and frozen tensors."""

from paddlecnn.plugin import model


@model(input=(1, 8, 8), layer=True)
def layered(input, num_classes, *, width: int = 4):
    import paddle
    from paddle import nn

    class Network(nn.Layer):
        def __init__(self):
            super().__init__()
            self.register_buffer("centre", paddle.to_tensor(0.5))
            self.gains = paddle.linspace(1, 2, width).reshape([1, -1, 1, 1])
            self.stem = nn.Conv2D(input[0], width, 3, bias_attr=paddle.ParamAttr(trainable=False))
            self.norm = nn.BatchNorm2D(width)
            self.old_norm = nn.BatchNorm(width)
            self.twice = self.again = nn.Conv2D(width, width, 1)
            self.drop = nn.Dropout(0.1)
            self.head = nn.Linear(width * 36, num_classes)

        def forward(self, x):
            x = self.norm(self.stem(x - self.centre)) * self.gains
            x = self.again(nn.functional.relu(self.old_norm(self.twice(x))))
            return self.head(self.drop(x.flatten(1)))

    return Network()

"""A paddlecnn graph as a PyTorch module, at the settings that make PyTorch fastest on a CPU."""

import operator

import torch
from torch import nn

from paddlecnn.graph import ops
from paddlecnn.graph.graph import IMAGES, Graph, Node

ACTIVATIONS = {
    "relu": nn.ReLU,
    "relu6": nn.ReLU6,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "sigmoid": nn.Sigmoid,
    "tanh": nn.Tanh,
    "hard_swish": nn.Hardswish,
    "hard_sigmoid": nn.Hardsigmoid,
}
ARITHMETIC = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
}


class Function(nn.Module):
    def __init__(self, function) -> None:
        super().__init__()
        self.forward = function


class Affine(nn.Module):
    def __init__(self, op: ops.Affine, rank: int) -> None:
        super().__init__()
        shape = (-1,) + (1,) * (rank - 1)
        self.register_buffer("scale", torch.tensor(op.scale).view(shape))
        self.register_buffer("shift", torch.tensor(op.shift).view(shape))

    def forward(self, x):
        return torch.addcmul(self.shift, x, self.scale)


class LayerNorm(nn.LayerNorm):
    """Over the channels. With channels last, the two permutations copy nothing."""

    def forward(self, x):
        return super().forward(x.movedim(1, -1)).movedim(-1, 1)


class LayerScale(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(channels))

    def forward(self, x):
        return (x.movedim(1, -1) * self.weight.to(x.dtype)).movedim(-1, 1)


class Pointwise(nn.Conv2d):
    """A 1x1 convolution as a matrix product, as timm runs those after a layer norm.

    In float32, the convolution is the faster of the two.
    """

    def forward(self, x):
        if x.dtype == torch.float32 and not torch.is_autocast_enabled(x.device.type):
            return super().forward(x)
        rows = nn.functional.linear(x.movedim(1, -1), self.weight.flatten(1), self.bias)
        return rows.movedim(-1, 1)


def module_for(graph: Graph, node: Node) -> nn.Module:
    shape = graph.input_shapes(node)[0]
    match op := node.op:
        case ops.Conv(kernel=(1, 1), stride=(1, 1), padding=(0, 0), groups=1) if any(
            isinstance(other.op, ops.LayerNorm) for other in graph.nodes
        ):
            return Pointwise(shape[0], op.filters, 1, bias=op.bias)
        case ops.Conv():
            return nn.Conv2d(
                shape[0], op.filters, op.kernel, op.stride, op.padding, 1, op.groups, op.bias
            )
        case ops.Linear():
            return nn.Linear(shape[0], op.features, op.bias)
        case ops.BatchNorm():
            kind = nn.BatchNorm2d if len(shape) == 3 else nn.BatchNorm1d
            return kind(shape[0], op.epsilon, 1 - op.momentum)
        case ops.LayerNorm():
            return LayerNorm(shape[0], op.epsilon, op.affine)
        case ops.LayerScale():
            return LayerScale(shape[0])
        case ops.Pool():
            kind = nn.MaxPool2d if op.reduce == "max" else nn.AvgPool2d
            return kind(op.kernel, op.stride, op.padding)
        case ops.GlobalAvgPool():
            return nn.AdaptiveAvgPool2d(1)
        case ops.Activation(function="relu") if len(graph.readers[node.inputs[0]]) == 1:
            return nn.ReLU(inplace=True)
        case ops.Activation():
            return ACTIVATIONS[op.function]()
        case ops.Dropout():
            return nn.Dropout(op.rate)
        case ops.Affine():
            return Affine(op, len(shape))
        case ops.Flatten():
            return nn.Flatten()
        case ops.Shuffle():
            return nn.ChannelShuffle(op.groups)
        case ops.Arithmetic():
            return Function(ARITHMETIC[op.function])
        case ops.Concat():
            return Function(lambda *parts: torch.cat(parts, 1))
        case ops.Slice():
            return Function(lambda x: x[:, op.start : op.stop])
    raise SystemExit(f"The PyTorch peer has no rule for {op}.")


class Network(nn.Module):
    def __init__(self, graph: Graph, weights: dict) -> None:
        super().__init__()
        self.graph = graph
        self.layers = nn.ModuleList(module_for(graph, node) for node in graph.nodes)
        self.named = {}
        for node, layer in zip(graph.nodes, self.layers, strict=True):
            for parameter in graph.parameters_of(node):
                tensor = self.named[parameter.name] = getattr(layer, parameter.role)
                tensor.data.copy_(torch.from_numpy(weights[parameter.name]))
                tensor.requires_grad_(parameter.trainable)
        # A tensor is dropped after its last reader, as it would be in a hand-written module.
        self.last_reader = {name: node.name for node in graph.nodes for name in node.inputs}
        self.to(memory_format=torch.channels_last)

    def forward(self, images):
        tensors = {IMAGES: images}
        for node, layer in zip(self.graph.nodes, self.layers, strict=True):
            tensors[node.name] = layer(*(tensors[name] for name in node.inputs))
            for name in set(node.inputs):
                if self.last_reader[name] == node.name:
                    del tensors[name]
        return tensors[self.graph.output]


def as_input(images, device: str = "cpu"):
    """uint8 NCHW images as float32 in 0..1, channels last."""
    batch = torch.from_numpy(images).to(device).contiguous(memory_format=torch.channels_last)
    return batch.float().div_(255)

"""What a lowering does: turn a graph into ops of the static program that is being built."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from paddlecnn.backend.runtime.replicas import Division, Replica
from paddlecnn.backend.runtime.session import Session
from paddlecnn.backend.runtime.startup import Variable
from paddlecnn.graph.graph import Graph, Parameter, Weights
from paddlecnn.graph.ops import Shape

Factory = Callable[..., Any]
"""Makes the `paddle.nn.Layer` of a model that does not use the builder."""


@dataclass(frozen=True)
class Layout:
    """How a lowering keeps a parameter: its axes in this order, viewed in this shape."""

    axes: tuple[int, ...]
    shape: Shape


@dataclass(frozen=True)
class Lowered:
    """A graph's output, and a function from the gradient of that to each parameter's gradient."""

    output: Variable
    gradients: Callable[[Variable], dict[str, Variable]]


class Lowering(ABC):
    """One way to compute a graph. The programs that it lowers in a session share their weights."""

    def __init__(self, graph: Graph, session: Session, training: bool) -> None:
        self.graph = graph
        self.session = session
        self.training = training

    @abstractmethod
    def lower(self, images: Variable, masks: Mapping[str, Variable], replica: Replica) -> Lowered:
        """Add one replica's ops. `images` is uint8 or float32 NCHW; `masks` is for the dropouts."""

    def divide(self, images: int) -> Division:
        return Division(images)

    def refresh(self, parameter: Parameter) -> None:  # noqa: B027
        """Add the ops that must follow a change to a parameter."""

    def layout(self, parameter: Parameter) -> Layout:
        return Layout(tuple(range(len(parameter.shape))), parameter.shape)

    def write(self, arrays: Weights) -> None:
        """Store parameters, and optimiser state under names such as `conv1.weight@momentum`."""
        for name, array in arrays.items():
            layout = self.layout(self._owner(name))
            self.session.write({name: array.transpose(layout.axes).reshape(layout.shape)})

    def read(self, names: list[str]) -> Weights:
        return {name: self.unpack(name, a) for name, a in self.session.read(names).items()}

    def unpack(self, name: str, stored: NDArray[np.float32]) -> NDArray[np.float32]:
        """A stored parameter, or its gradient, in the graph's own layout."""
        parameter = self._owner(name)
        axes = self.layout(parameter).axes
        permuted = stored.reshape([parameter.shape[axis] for axis in axes])
        return np.ascontiguousarray(permuted.transpose(np.argsort(axes)))

    def _owner(self, name: str) -> Parameter:
        return self.graph.parameters.get(name) or self.graph.parameters[name.rpartition("@")[0]]

"""Packs: several parameters in one tensor, so that one GPU kernel can cast or update them all."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from paddlecnn.backend.objective import Muon, Objective, Rule
from paddlecnn.backend.runtime.startup import Variable, paddle
from paddlecnn.graph.graph import Graph, Parameter, Weights

ROW_LENGTH = 512


@dataclass(frozen=True)
class Pack:
    name: str
    rules: dict[Parameter, Rule]
    """The members, in the order in which they are stored. Only Muon's rules may differ."""

    @property
    def rule(self) -> Rule:
        return next(iter(self.rules.values()))

    @property
    def shape(self) -> list[int]:
        size = sum(map(self.room_for, self.rules))
        return [size // ROW_LENGTH, ROW_LENGTH] if isinstance(self.rule, Muon) else [1, size]

    def room_for(self, member: Parameter) -> int:
        """Muon scales each member as a whole, so zeros pad its members to whole rows."""
        padding = -member.size % ROW_LENGTH if isinstance(self.rule, Muon) else 0
        return member.size + padding

    def join_arrays(self, arrays: Weights) -> NDArray[np.float32]:
        padded = [
            np.pad(arrays[member.name].ravel(), (0, self.room_for(member) - member.size))
            for member in self.rules
        ]
        return np.concatenate(padded).reshape(self.shape)

    def split_array(self, packed: NDArray[np.float32]) -> Weights:
        parts = np.split(packed.ravel(), np.cumsum([self.room_for(p) for p in self.rules])[:-1])
        return {
            member.name: part[: member.size].reshape(member.shape)
            for member, part in zip(self.rules, parts, strict=True)
        }

    def split(self, packed: Variable) -> dict[Parameter, Variable]:
        """Each member's values as a row, from one op of the program that is being built."""
        sizes: list[int] = []
        places = {}
        for member in self.rules:
            places[member] = len(sizes)
            sizes.append(member.size)
            if padding := self.room_for(member) - member.size:
                sizes.append(padding)
        row = paddle.reshape(packed, [1, sum(sizes)]) if self.shape[0] > 1 else packed
        # Along axis 0, Paddle would make a separate copy for each of up to nine parts.
        parts = paddle.split(row, sizes, axis=1) if len(sizes) > 1 else [row]
        return {member: parts[place] for member, place in places.items()}


def make_packs(
    graph: Graph, objective: Objective, is_half: Callable[[Parameter], bool]
) -> list[Pack]:
    """Pack the trainable parameters that have the same rule and the same precision."""
    groups: dict[object, dict[Parameter, Rule]] = {}
    for name, parameter in graph.parameters.items():
        if parameter.trainable:
            rule = objective.rule_for(name)
            key = Muon if isinstance(rule, Muon) else rule, is_half(parameter)
            groups.setdefault(key, {})[parameter] = rule
    return [Pack(f"(pack {number})", rules) for number, rules in enumerate(groups.values())]

"""The plain lowering with its trainable parameters stored in packs, for training on a GPU.

A card spends longer on starting a small kernel than on running it. With packs, the casts and the
optimiser need a few large kernels, in place of several small ones for each parameter.
"""

from collections.abc import Sequence

from paddlecnn.backend.lowering.plain import PlainLowering
from paddlecnn.backend.objective import Objective
from paddlecnn.backend.packs import Pack, make_packs
from paddlecnn.backend.runtime.startup import Variable, paddle
from paddlecnn.graph.graph import Parameter, Weights


class PackedLowering(PlainLowering):
    """After `pack`, the gradients are those of the packs, and they go by the packs' names."""

    packs: Sequence[Pack] = ()

    def pack(self, objective: Objective) -> Sequence[Pack]:
        """Call this before any weights are written."""
        self.packs = make_packs(self.graph, objective, self.is_half)
        return self.packs

    def is_half(self, parameter: Parameter) -> bool:
        """Whether the parameter's layer takes it through `narrow`."""
        return False

    def narrow(self, x: Variable) -> Variable:
        return x

    def stored(self) -> dict[str, Variable]:
        variables = {pack.name: self.session.variable(pack.name, pack.shape) for pack in self.packs}
        packed = {member.name for pack in self.packs for member in pack.rules}
        for variable in variables.values():
            variable.stop_gradient = False
        return variables | self.session.parameters(self.graph, without=packed)

    def parameters(self) -> dict[str, Variable]:
        variables = self.stored()
        for pack in self.packs:
            packed = variables.pop(pack.name)
            if any(map(self.is_half, pack.rules)):
                packed = self.narrow(packed)
            for member, values in pack.split(packed).items():
                variables[member.name] = paddle.reshape(values, list(member.shape))
        return variables

    def write(self, arrays: Weights) -> None:
        """A pack's members must be written together, and so must their optimiser state."""
        rest = dict(arrays)
        for pack in self.packs:
            for suffix in _suffixes(pack):
                if any(member.name + suffix in rest for member in pack.rules):
                    members = {p.name: rest.pop(p.name + suffix) for p in pack.rules}
                    self.session.write({pack.name + suffix: pack.join_arrays(members)})
        super().write(rest)

    def read(self, names: list[str]) -> Weights:
        found: Weights = {}
        wanted = set(names)
        for pack in self.packs:
            for suffix in _suffixes(pack):
                if any(member.name + suffix in wanted for member in pack.rules):
                    (packed,) = self.session.read([pack.name + suffix]).values()
                    found |= {name + suffix: a for name, a in pack.split_array(packed).items()}
        found |= super().read([name for name in names if name not in found])
        return {name: found[name] for name in names}


def _suffixes(pack: Pack) -> list[str]:
    return ["", *(f"@{slot}" for slot in pack.rule.state)]

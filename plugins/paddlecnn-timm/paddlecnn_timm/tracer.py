"""Traces a timm network with torch.fx, and writes its function calls as JSON.

This script runs in a process of its own, and imports nothing of paddlecnn. So PyTorch never shares
a process with Paddle, and may be installed in another environment.

Usage: python tracer.py NAME FILE.json
"""

import json
import math
import sys
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import timm
import torch
from timm.layers.padding import pad_same
from torch import fx, nn

CLASSES = 7919
"""No other layer has this width, so it marks the classifier."""


class FunctionTracer(fx.Tracer):
    """Enters every module, so that the trace holds only functions and parameters."""

    proxy_buffer_attributes = True

    def __init__(self) -> None:
        super().__init__(autowrap_functions=(pad_same,))

    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        return False

    def to_bool(self, condition: fx.Proxy) -> bool:
        """A test of a shape usually guards a special case. The replay checks that it is false."""
        self.create_proxy("call_method", "assume_false", (condition,), {})
        return False


def trace(name: str) -> dict[str, Any]:
    """The calls of the network and the facts about its weights; or a `problem`, in words."""
    architecture, _, tag = name.partition(".")
    if not timm.is_model(architecture):
        return {"problem": f"timm has no such network.{_nearest(name, timm.list_models())}"}
    tagged = timm.list_pretrained(f"{architecture}.*")
    if tag and name not in tagged:
        return {"problem": f"timm has no such weights. It has {', '.join(tagged) or 'none'}."}
    # On the meta device, parameters have shapes but no values, which saves time and memory.
    network = timm.create_model(name, num_classes=CLASSES, device="meta").eval()
    for module in network.modules():
        if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):
            module._check_input_dim = lambda x: None  # A traced tensor has no known rank.
    tracer = FunctionTracer()
    try:
        graph = tracer.trace(network)
    except Exception as error:  # It comes from the network's own code, and may be of any type.
        layer = _layer(tracer.module_stack)
        return {"problem": f"its layer {layer} cannot be traced ({type(error).__name__}: {error})."}
    shapes = {key: value.shape for key, value in network.state_dict().items()}
    config = network.pretrained_cfg
    return {
        "calls": [_call(node, shapes) for node in graph.nodes],
        "classes": CLASSES,
        "repository": config.get("hf_hub_id"),
        "mean": config["mean"],
        "std": config["std"],
        "licence": config.get("license"),
    }


def _nearest(name: str, known: list[str]) -> str:
    nearest = get_close_matches(name.lower().replace("-", "_"), known, n=1)
    return f" Did you mean '{nearest[0]}'?" if nearest else ""


def _layer(module_stack: dict[str, tuple[str, type]]) -> str:
    """The innermost module that is running, as in `'stem.conv' (Conv2d)`."""
    if not module_stack:
        return "'forward'"
    path, kind = list(module_stack.values())[-1]
    return f"'{path}' ({kind.__name__})"


def _call(node: fx.Node, shapes: dict[str, torch.Size]) -> dict[str, Any]:
    function, args, kwargs = getattr(node.target, "__name__", node.target), node.args, node.kwargs
    if node.op == "get_attr":
        function, args = "parameter", (node.target, shapes.get(str(node.target)))
    elif node.op == "placeholder" and node.prev.op == "placeholder":
        function, args = "default", node.args  # A later argument of `forward` keeps its default.
    elif node.op in ("placeholder", "output"):
        function = node.op
    return {
        "name": node.name,
        "function": function,
        "args": _plain(args),
        "kwargs": {key: _plain(value) for key, value in kwargs.items()},
        "layer": _layer(node.meta.get("nn_module_stack", {})),
    }


def _plain(value: object) -> object:
    if isinstance(value, fx.Node):
        return {"result": value.name}
    if isinstance(value, slice):
        return {"slice": _plain([value.start, value.stop, value.step])}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):  # JSON has no infinity.
        return {"float": str(value)}
    return value if isinstance(value, int | float | str | None) else repr(value)


if __name__ == "__main__":
    Path(sys.argv[2]).write_text(json.dumps(trace(sys.argv[1])), encoding="utf-8")

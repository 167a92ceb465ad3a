"""Find published weights, and fit them to a graph."""

import os
from collections.abc import Container
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from paddlecnn.data.image_set import Notify
from paddlecnn.errors import PaddleCNNError
from paddlecnn.graph import ops
from paddlecnn.graph.declarations import Pretrained
from paddlecnn.graph.graph import Graph, Parameter, Weights
from paddlecnn.graph.ops import format_shape

HUB = "https://huggingface.co"
HUB_SECONDS = 5
"""How long the hub has to answer before it counts as unreachable."""


class DownloadError(PaddleCNNError):
    """The hub or its mirror did not give the weights."""


def find_pretrained(
    declared: Pretrained | None, source: Path | None = None, notify: Notify = lambda note: None
) -> Path:
    """The user's file; or the declared one, from `PADDLECNN_DATA`, the hub's cache or the hub."""
    if source is not None:
        file = source / (declared or Pretrained).file if source.is_dir() else source
        if not file.is_file():
            raise PaddleCNNError(f"There is no weights file {file}.")
        return file
    if declared is None:
        raise PaddleCNNError(
            "This model declares no pretrained weights. Give a .safetensors file of its "
            "parameters, or choose a model that has them, such as mobilenetv3-small or resnet18."
        )
    if isinstance(declared.repository, Path):
        return find_pretrained(declared, declared.repository / declared.file)
    folder = os.environ.get("PADDLECNN_DATA")
    if folder and (file := Path(folder, declared.repository, declared.file)).is_file():
        return file
    return _from_hub(declared, folder, notify)


def load_pretrained(
    declared: Pretrained | None,
    source: Path | None,
    graph: Graph,
    notify: Notify = lambda note: None,
) -> Weights:
    """A value for each of the graph's parameters, but for a head made for other classes."""
    if graph.is_nn_layer:
        raise PaddleCNNError("--pretrained is for the builder's models, and this is an nn.Layer.")
    file = find_pretrained(declared, source, notify)
    try:
        with safe_open(file, framework="numpy") as tensors:
            keys = set(tensors.keys())
            if not (declared and declared.convert):
                keys &= {_stored_name(parameter, keys) for parameter in graph.parameters.values()}
            stored = {key: tensors.get_tensor(key).astype(np.float32, copy=False) for key in keys}
    except (SafetensorError, TypeError) as error:
        raise PaddleCNNError(
            f"{file} is not a whole .safetensors file of float32 or float16 weights ({error}). "
            "Download it again; PyTorch's .pth and .bin files are pickles, and are never opened."
        ) from None
    if declared and declared.convert:
        stored = declared.convert(stored, {name: p.shape for name, p in graph.parameters.items()})
    found = {
        name: _as_kernel(np.ascontiguousarray(stored[key], np.float32), p.shape)
        for name, p in graph.parameters.items()
        if (key := _stored_name(p, stored)) in stored
    }
    _fit_to_grey(found, graph)

    def fits(name: str) -> bool:
        return name in found and found[name].shape == graph.parameters[name].shape

    head = [p.name for p in graph.parameters_of(graph.head)] if graph.head else []
    wanted = [name for name in graph.parameters if name not in head or all(map(fits, head))]
    if misfits := [name for name in wanted if not fits(name)]:
        name = misfits[0]
        held = f"is {format_shape(found[name].shape)}" if name in found else "is missing"
        raise PaddleCNNError(
            f"{file} holds another network: {len(misfits)} of this model's {len(wanted)} "
            f"parameters do not match. The first, '{name}', should be "
            f"{format_shape(graph.parameters[name].shape)} and {held}."
        )
    return {name: found[name] for name in wanted}


def _stored_name(parameter: Parameter, keys: Container[str]) -> str:
    """PyTorch keeps a bare parameter, such as a layer scale, with no `.weight` after its name."""
    bare = parameter.role == "weight" and parameter.name not in keys
    return parameter.node.name if bare else parameter.name


def _as_kernel(value: NDArray[np.float32], shape: ops.Shape) -> NDArray[np.float32]:
    """A dense layer that is applied to each pixel is a 1x1 convolution."""
    return value.reshape(shape) if shape == (*value.shape, 1, 1) else value


def pixel_statistics(declared: Pretrained | None, channels: int) -> tuple[list[float], list[float]]:
    """The mean and std by which the weights' own training images were normalized."""
    known = declared or Pretrained("")
    if channels == 1:
        return [sum(known.mean) / 3], [sum(known.deviation) / 3]
    return list(known.mean), list(known.deviation)


def _fit_to_grey(weights: Weights, graph: Graph) -> None:
    """A grey image is three equal channels, so the first filters' three planes add up."""
    for node in graph.nodes:
        name = f"{node.name}.weight"
        on_grey = isinstance(node.op, ops.Conv) and graph.input_shapes(node)[0][0] == 1
        if on_grey and name in weights and weights[name].shape[1:2] == (3,):
            weights[name] = weights[name].sum(axis=1, keepdims=True)


def _from_hub(declared: Pretrained, folder: str | None, notify: Notify) -> Path:
    import huggingface_hub as hub

    repository, file, revision = str(declared.repository), declared.file, declared.revision
    if isinstance(cached := hub.try_to_load_from_cache(repository, file, revision=revision), str):
        return Path(cached)
    url = hub.hf_hub_url(repository, file, revision=revision)
    # A mirror passes on the headers that send the client to the hub's own Xet servers, which its
    # users cannot reach. The client has only this process-wide switch, so it is put back after.
    mirror, without_xet = hub.constants.ENDPOINT != HUB, hub.constants.HF_HUB_DISABLE_XET
    hub.constants.HF_HUB_DISABLE_XET = without_xet or mirror
    try:
        # The download retries, and lets the environment lengthen its timeouts; this call does not.
        size = hub.get_hf_file_metadata(url, timeout=HUB_SECONDS).size or 0
        notify(f"Downloading the weights {repository} ({size / 1e6:,.0f} MB). This happens once.")
        return Path(hub.hf_hub_download(repository, file, revision=revision))
    except Exception as error:  # The HTTP client, and so its errors, change with the hub's version.
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        place = Path(folder or "FOLDER", repository, file)
        advice = (
            "Check the mirror that HF_ENDPOINT names, or try another one"
            if mirror
            else "Set HF_ENDPOINT to the address of a Hugging Face mirror"
        )
        raise DownloadError(
            f"Could not download {url} ({cause}).\n{advice}. Or fetch the file on another machine, "
            f"and put it at {place}{'' if folder else ', with PADDLECNN_DATA=FOLDER'}."
        ) from error
    finally:
        hub.constants.HF_HUB_DISABLE_XET = without_xet

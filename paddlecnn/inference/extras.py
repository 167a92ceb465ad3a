"""The optional packages that `export` and `serve` need."""

from importlib.util import find_spec

from paddlecnn.errors import PaddleCNNError
from paddlecnn.system import install_command

_MODULES = {"onnx": ("onnx", "onnxruntime"), "serve": ("fastapi", "uvicorn", "python_multipart")}


def require_extra(extra: str) -> None:
    if missing := [module for module in _MODULES[extra] if find_spec(module) is None]:
        raise PaddleCNNError(
            f"This needs {' and '.join(missing)}. Install the [{extra}] extra:\n"
            f"  {install_command(extra)}"
        )

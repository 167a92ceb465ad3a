"""Recognises what a path is, when it was given as a model directory and is not one."""

from pathlib import Path

from paddlecnn.system import quoted

_WANTED = "Give a folder that `paddlecnn train` wrote."
_PADDLEX_CONFIGS = ("inference.yml", "inference_cls.yaml")
# Each kind of export, the files that give it away, and what runs it. The first match wins.
_EXPORTS = (
    ("a `paddlecnn export`", ("sample_expected.json",), "Its README.md says how to run it."),
    (
        "a PaddleX or PaddleClas export",
        _PADDLEX_CONFIGS,
        "Only `infer`, `eval` and `serve` open one, and it needs its inference.pdiparams.",
    ),
    (
        "a PaddleX or PaddleClas export of an older or another kind",
        ("model.yml", "infer_cfg.yml"),
        "Run it with the tool that wrote it.",
    ),
    (
        "a PaddleClas export, or another bare Paddle inference model",
        ("*.pdiparams", "*.pdmodel", "__model__"),
        "To run a PaddleClas export, copy its inference_cls.yaml and its label file into the "
        "folder. If it came from paddlecnn, its model.json is missing.",
    ),
    (
        "a PaddleClas or other Paddle training checkpoint",
        ("*.pdparams",),
        "Load it with the code that trained it.",
    ),
)


def resume_command(out: Path) -> str:
    return f"paddlecnn train --resume --out {quoted(out)}"


def paddlex_config_file(folder: Path) -> Path | None:
    """The file of settings, if the folder is an export of PaddleX's or PaddleClas's kind."""
    if (folder / "model.json").exists() or not (folder / "inference.pdiparams").is_file():
        return None
    if (folder / "sample_expected.json").exists() and not (folder / "inference_cls.yaml").exists():
        return None  # One of ours for another target, whose steps these files may not express.
    return next((folder / name for name in _PADDLEX_CONFIGS if (folder / name).is_file()), None)


def why_no_model(folder: Path) -> str:
    if not folder.exists():
        return f"There is no model directory at {folder}. {_WANTED}"
    if not folder.is_dir():
        if (folder.parent / "model.json").is_file():
            return f"{folder} is a file. Give the model directory itself: {folder.parent}"
        return f"{folder} is a file, and the model directory comes first. {_WANTED}"
    if (folder / "checkpoint").is_dir():
        return (
            f"{folder} is an unfinished run. If it has stopped, finish it with: "
            f"{resume_command(folder)}"
        )
    for kind, patterns, remedy in _EXPORTS:
        if any(any(folder.glob(pattern)) for pattern in patterns):
            return f"{folder} looks like {kind}, not a paddlecnn model directory. {remedy}"
    inner = sorted(path.parent for path in folder.glob("*/model.json"))
    hint = f" Did you mean {inner[-1]}?" if inner else ""
    return f"{folder} is not a model directory: it has no paddlecnn model.json. {_WANTED}{hint}"

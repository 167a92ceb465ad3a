import importlib
import os
import sys
import textwrap

import pytest


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A folder of installed packages, which this process and its children see."""
    folder = tmp_path / "site"
    folder.mkdir()
    monkeypatch.syspath_prepend(folder)
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
    yield folder
    for name, module in list(sys.modules.items()):
        if str(folder) in (vars(module).get("__file__") or ""):
            del sys.modules[name]


@pytest.fixture
def install(site):
    """Install a one-module distribution as pip would leave it. Returns the module's file."""

    def write(name, source, models=(), readers=(), augmentations=(), callbacks=()):
        module = name.replace("-", "_")
        info = site / f"{module}-1.2.dist-info"
        info.mkdir()
        fields = f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.2\nSummary: About {name}.\n"
        (info / "METADATA").write_text(fields)
        groups = {"paddlecnn.models": models, "paddlecnn.datasets": readers}
        groups |= {"paddlecnn.augmentations": augmentations, "paddlecnn.callbacks": callbacks}
        (info / "entry_points.txt").write_text(
            "".join(
                f"[{group}]\n" + "".join(f"{each} = {module}:{each}\n" for each in names)
                for group, names in groups.items()
            )
        )
        (site / f"{module}.py").write_text(textwrap.dedent(source).lstrip())
        importlib.invalidate_caches()
        return site / f"{module}.py"

    return write

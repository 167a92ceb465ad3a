"""What is installed, and the commands that fix it. This works where Paddle does not import."""

import re
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import metadata

from paddlecnn.system import install_command, quoted

CPU_WHEEL, GPU_WHEEL = "paddlepaddle", "paddlepaddle-gpu"
PADDLE_INDEX = "https://www.paddlepaddle.org.cn/packages/stable"
NEW_ENVIRONMENT = "paddlecnn-gpu"
NEWEST_PYTHON = 3, 13
LEAST_DRIVERS = {
    "linux": {"cu118": "450.80.02", "cu126": "550.54.14", "cu129": "575"},
    "win32": {"cu118": "452.39", "cu126": "550.54.14", "cu129": "575"},
}
"""By system and CUDA build, from PaddleX's guide to installing Paddle. The guide has no figure for
cu129, and 575 is the series of drivers that came with CUDA 12.9."""


@dataclass(frozen=True)
class Card:
    name: str
    capability: float
    driver: str

    def has_older_driver(self, than: str) -> bool:
        return [*map(int, self.driver.split("."))] < [*map(int, than.split("."))]


@dataclass(frozen=True)
class Installation:
    wheels: dict[str, str]
    """The version of each Paddle distribution."""
    cards: tuple[Card, ...]
    system: str = sys.platform
    python: tuple[int, int] = sys.version_info[:2]
    dependents: tuple[str, ...] = ()
    """Other packages that use this Paddle or NVIDIA's libraries, which a change could break."""
    nccl: dict[str, str] = field(default_factory=dict)
    """The version of each NCCL distribution. They all hold a file of the same name."""

    def remedy(self) -> str:
        """What gives this machine the Paddle that suits it."""
        return self.gpu_remedy() if self.cards else self.cpu_remedy()

    def cpu_remedy(self) -> str:
        return self._replace_paddle(install_command("cpu"))

    def gpu_remedy(self) -> str:
        """What gives this card, system and Python a Paddle that uses the GPU."""
        if self.system == "darwin":
            return "Paddle has no GPU build for macOS."
        if not self.cards:
            driverless = "`nvidia-smi` lists no card. If there is one, install NVIDIA's driver."
            if GPU_WHEEL in self.wheels:
                return driverless
            return f"{driverless} {self._install_for_gpu('gpu')}"
        card = self.cards[0]
        if card.capability < 6.1:
            return f"Paddle has no build for the {card.name}, which is too old."
        least = LEAST_DRIVERS[self.system]
        build = "cu129" if card.capability >= 10 else "cu126"
        if card.capability < 7.5 or (card.capability < 9 and card.has_older_driver(least[build])):
            build = "cu118"
        if card.has_older_driver(needed := least[build]):
            return f"The {card.name} needs NVIDIA's driver {needed} or later, not {card.driver}."
        if self.system == "linux" and self.python < (3, 13) and card.capability < 9:
            return self._install_for_gpu("gpu")
        return self._install_for_gpu(build=build)

    def nccl_remedy(self) -> str:
        """What adds the NCCL that Paddle 2.6 needs, without overwriting another package's."""
        if self.dependents or self.nccl:
            return self._in_new_environment(install_command("gpu,nccl", self._new_python))
        return _commands(install_command("nccl"))

    def nccl_clash_remedy(self) -> str:
        """What restores the NCCL of the newest CUDA, after another was installed over it."""
        *older, newest = sorted(self.nccl)
        restore = f"{_PIP} install --force-reinstall --no-deps {newest}=={self.nccl[newest]}"
        return _commands(f"{_PIP} uninstall -y {' '.join(older)}", restore)

    def _install_for_gpu(self, extra: str = "", build: str = "") -> str:
        """Install an extra, or else Paddle 3 for this CUDA build from Paddle's own index."""
        python = self._new_python if self.dependents else sys.executable
        ours = install_command(extra, python)
        paddle_3 = (
            f'{quoted(python)} -m pip install "{GPU_WHEEL}>=3,<3.4" setuptools '
            f"-i {PADDLE_INDEX}/{build}/"
        )
        if not self.dependents:
            return self._replace_paddle(paddle_3 if build else ours)
        return self._in_new_environment(*([paddle_3, ours] if build else [ours]))

    @property
    def _new_python(self) -> str:
        if self.system == "win32":
            return rf"{NEW_ENVIRONMENT}\Scripts\python"
        return f"{NEW_ENVIRONMENT}/bin/python"

    def _in_new_environment(self, *installs: str) -> str:
        others = ", ".join(self.dependents or self.nccl)
        create = f"{quoted(sys.executable)} -m venv {NEW_ENVIRONMENT}"
        return (
            f"Installing here could break {others}, so use paddlecnn from a new environment. "
            + _commands(create, *installs)
        )

    def _replace_paddle(self, install: str) -> str:
        if self.python > NEWEST_PYTHON:
            return "Paddle has no build for this Python. Use Python {}.{}.".format(*NEWEST_PYTHON)
        # The wheels share their files, so removing one alone would leave the other broken.
        remove = [f"{_PIP} uninstall -y {' '.join(self.wheels)}"] if self.wheels else []
        return _commands(*remove, install)


_PIP = f"{quoted(sys.executable)} -m pip"


def _commands(*lines: str) -> str:
    return "\n  ".join(["Run:", *lines])


def inspect() -> Installation:
    installed = {_project(each.name or ""): each for each in metadata.distributions()}
    wheels = {name: installed[name].version for name in (CPU_WHEEL, GPU_WHEEL) if name in installed}
    nccl = {name: d.version for name, d in installed.items() if name.startswith("nvidia-nccl-")}
    return Installation(wheels, _cards(), dependents=_dependents(installed), nccl=nccl)


def _dependents(installed: dict[str, metadata.Distribution]) -> tuple[str, ...]:
    shared = {name for name in installed if name.startswith(("nvidia-", CPU_WHEEL))}
    # Paddle's own toolkits, such as PaddleOCR, need Paddle without declaring it.
    return tuple(
        name
        for name, each in sorted(installed.items())
        if name not in shared
        and not name.startswith("paddlecnn")
        and (name.startswith("paddle") or shared & set(map(_project, each.requires or ())))
    )


def _project(requirement: str) -> str:
    return re.split(r"[^\w.-]", requirement)[0].lower().replace("_", "-")


def driver_version() -> str:
    return next((card.driver for card in _cards()), "unknown")


def _cards() -> tuple[Card, ...]:
    query = ["nvidia-smi", "--query-gpu=name,compute_cap,driver_version", "--format=csv,noheader"]
    with suppress(OSError, ValueError, subprocess.SubprocessError):
        lines = subprocess.run(query, capture_output=True, text=True, timeout=30, check=True).stdout
        rows = (line.rsplit(", ", 2) for line in lines.splitlines())
        return tuple(Card(name, float(capability), driver) for name, capability, driver in rows)
    return ()

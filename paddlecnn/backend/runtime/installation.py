"""What is installed, and the commands that fix it. This works where Paddle does not import."""

import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata

from paddlecnn.system import install_command, quoted

CPU_WHEEL, GPU_WHEEL = "paddlepaddle", "paddlepaddle-gpu"
PADDLE_INDEX = "https://www.paddlepaddle.org.cn/packages/stable"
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
            return f"{driverless} {self._replace_paddle(install_command('gpu'))}"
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
            return self._replace_paddle(install_command("gpu"))
        return self._replace_paddle(
            f'{_PIP} install "{GPU_WHEEL}>=3,<3.4" setuptools -i {PADDLE_INDEX}/{build}/'
        )

    def _replace_paddle(self, install: str) -> str:
        if self.python > NEWEST_PYTHON:
            return "Paddle has no build for this Python. Use Python {}.{}.".format(*NEWEST_PYTHON)
        # The wheels share their files, so removing one alone would leave the other broken.
        remove = [f"{_PIP} uninstall -y {' '.join(self.wheels)}"] if self.wheels else []
        return "\n  ".join(["Run:", *remove, install])


_PIP = f"{quoted(sys.executable)} -m pip"


def inspect() -> Installation:
    wheels = {}
    for name in (CPU_WHEEL, GPU_WHEEL):
        with suppress(metadata.PackageNotFoundError):
            wheels[name] = metadata.version(name)
    return Installation(wheels, _cards())


def _cards() -> tuple[Card, ...]:
    query = ["nvidia-smi", "--query-gpu=name,compute_cap,driver_version", "--format=csv,noheader"]
    with suppress(OSError, ValueError, subprocess.SubprocessError):
        lines = subprocess.run(query, capture_output=True, text=True, timeout=30, check=True).stdout
        rows = (line.rsplit(", ", 2) for line in lines.splitlines())
        return tuple(Card(name, float(capability), driver) for name, capability, driver in rows)
    return ()

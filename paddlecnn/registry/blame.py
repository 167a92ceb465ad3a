"""Turn whatever a plugin raises into a message that names its distribution and the line."""

import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from paddlecnn.errors import PaddleCNNError

_FLUID = re.compile(r"paddle\.fluid|'fluid' from 'paddle'|'paddle' has no attribute 'fluid'")
_FLUID_HINT = (
    '\nPaddle 2.6 removed paddle.fluid. The section "From fluid" of the manual, in '
    "docs/tutorials.md, gives the call that replaces each of its own."
)


class PluginError(PaddleCNNError):
    """A plugin's own code failed."""


@dataclass(frozen=True)
class Author:
    """Who answers for some code: a title for messages, and the package that holds the code."""

    title: str
    package: str

    @contextmanager
    def blamed(self, hint: str = "") -> Iterator[None]:
        try:
            yield
        except PluginError:
            raise
        except PaddleCNNError as error:
            # A message meant for the user keeps its words and its type.
            if self.package != "paddlecnn":
                error.args = (f"{error} (From the {self.title}{self._line(error)}.)",)
            raise
        except (Exception, SystemExit) as error:
            if isinstance(error, OSError) and self.package == "paddlecnn":
                raise  # The fault is the file's, not the built-in reader's.
            if isinstance(error, ImportError | AttributeError) and _FLUID.search(str(error)):
                hint = _FLUID_HINT
            cause = f"{type(error).__name__}: {error}{hint}"
            raise PluginError(f"The {self.title} failed{self._line(error)}: {cause}") from error

    def _line(self, error: BaseException) -> str:
        """The last line of the author's that ran."""
        lines = [
            (frame.f_code.co_filename, number)
            for frame, number in traceback.walk_tb(error.__traceback__)
            if str(frame.f_globals.get("__name__")).partition(".")[0] == self.package
        ]
        if isinstance(error, SyntaxError) and error.filename and error.lineno:
            lines.append((error.filename, error.lineno))
        return " at {}, line {}".format(*lines[-1]) if lines else ""

"""The files of a published data set: found on this machine, or downloaded with a checksum."""

import io
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from paddlecnn.errors import PaddleCNNError
from paddlecnn.system import cache_folder

_TIMEOUT_SECONDS = 15


@dataclass(frozen=True)
class Published:
    """A data set that can be downloaded."""

    name: str
    """Its folder under PADDLECNN_DATA, in Paddle's cache and in ours."""
    host: str
    """The start of its address, which PADDLECNN_MIRROR replaces."""
    route: str
    """The folder on that host."""
    files: Mapping[str, str]
    """Each file's checksum, as `md5:...` or `sha256:...`."""
    largest: int = 1 << 30
    """The bytes after which a download is given up."""

    def local(self, *names: str) -> Path | None:
        """The first of these that the user has put in PADDLECNN_DATA. It is taken as it is."""
        root = os.environ.get("PADDLECNN_DATA")
        paths = (Path(root, name).expanduser() for name in names) if root else ()
        return next((path for path in paths if path.exists()), None)

    def fetch(self) -> Path:
        """A folder that has all the files, with the right checksums."""
        import pooch

        ours = cache_folder() / "downloads" / self.name
        for folder in (Path.home() / ".cache/paddle/dataset" / self.name, ours):
            missing = [
                file
                for file, checksum in self.files.items()
                if not (folder / file).is_file()
                or not pooch.hashes.hash_matches(folder / file, checksum)
            ]
            if not missing:
                return folder
        for file in missing:
            self._download(file, ours)
        return ours

    def _download(self, file: str, folder: Path) -> None:
        import pooch

        host = os.environ.get("PADDLECNN_MIRROR") or self.host
        url = f"{host.rstrip('/')}/{self.route}/{file}"
        print(f"Downloading {url}", file=sys.stderr)
        pooch.get_logger().setLevel("WARNING")
        fetch = pooch.HTTPDownloader(sys.stderr.isatty(), 1 << 16, timeout=_TIMEOUT_SECONDS)

        def limited(url: str, path: str, _: object) -> None:
            with _LimitedFile(path, "wb") as output:
                output.largest = self.largest
                fetch(url, output, None)

        try:
            # pooch writes to a temporary name, and keeps the file only if the checksum is right.
            pooch.retrieve(url, self.files[file], file, folder, downloader=limited)
        except (OSError, ValueError) as error:
            root = os.environ.get("PADDLECNN_DATA")
            place = Path(root or "$PADDLECNN_DATA", self.name)
            raise PaddleCNNError(
                f"Could not download {url}: {_cause(error)}.\n"
                f"Get {', '.join(self.files)} another way and put it in {place}"
                f"{'' if root else ' (set PADDLECNN_DATA to any folder)'}, or set PADDLECNN_MIRROR "
                "to a copy of the site. `--data glyphs` needs no download."
            ) from error


def _cause(error: Exception) -> str:
    response = getattr(error, "response", None)
    if response is not None:
        return f"the server answered {response.status_code}"
    if "does not match the known hash" in str(error):
        return "what arrived has the wrong checksum, and was deleted"
    if type(error).__module__.startswith("requests"):
        return f"the connection failed ({type(error).__name__})"
    return str(error)


class _LimitedFile(io.FileIO):
    """Ends a download that has no end."""

    largest: int

    def write(self, chunk: Any) -> int:
        if self.tell() + len(chunk) > self.largest:
            raise ValueError(f"it is larger than {self.largest:,} bytes")
        return super().write(chunk)

"""Decodes small, medium and large images on separate threads, so none waits for a larger one."""

import asyncio
import io
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from paddlecnn.data.images import formats
from paddlecnn.data.images.decoding import BadImage
from paddlecnn.serving.admission import Upload
from paddlecnn.system import usable_cores

SMALL_PIXELS = 2_100_000
MEDIUM_PIXELS = 16_000_000
MOST_THREADS = 4

Result = TypeVar("Result")


class Decoders:
    """The number of threads for each size also bounds the memory that decoding takes."""

    def __init__(self) -> None:
        threads = min(usable_cores(), MOST_THREADS)
        self._small, self._medium, self._large = _Pool(threads), _Pool(threads), _Pool(1)

    async def run(self, decode: Callable[[bytes], Result], upload: Upload) -> Result:
        """Call `decode` with the upload's bytes, on a thread for images of its size."""
        pixels = 0

        def decode_if_small(content: bytes) -> list[Result]:
            nonlocal pixels
            pixels = _pixel_count(content)
            return [decode(content)] if pixels <= SMALL_PIXELS else []

        if results := await self._small.run(decode_if_small, upload):
            return results[0]
        return await (self._medium if pixels <= MEDIUM_PIXELS else self._large).run(decode, upload)


class _Pool:
    """Requests wait in the event loop, where one that is refused frees its memory at once."""

    def __init__(self, threads: int) -> None:
        self._executor, self._free_threads = ThreadPoolExecutor(threads), asyncio.Semaphore(threads)

    async def run(self, decode: Callable[[bytes], Result], upload: Upload) -> Result:
        upload.stage = "queued"
        async with self._free_threads:
            upload.stage = "running"
            loop = asyncio.get_running_loop()
            try:
                return await loop.run_in_executor(self._executor, decode, upload.content.getvalue())
            except BadImage as error:
                # Or the bytes and pixels in those frames would stay until a garbage collection.
                for failure in filter(None, (error, error.__cause__)):
                    traceback.clear_frames(failure.__traceback__)
                raise


def _pixel_count(content: bytes) -> int:
    """From the header alone. It is 0 for a bad file, which the decoder will then explain."""
    try:
        width, height = formats.open_image(io.BytesIO(content)).size
    except Exception:  # A damaged file can make Pillow raise nearly anything.
        return 0
    return width * height

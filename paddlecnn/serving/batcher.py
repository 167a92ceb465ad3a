"""Joins concurrent requests into batches, and never makes a lone one wait."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Executor

import numpy as np
from numpy.typing import NDArray

from paddlecnn.results import Prediction

MAX_BATCH = 32
PATIENCE_SECONDS = 0.01

Pixels = NDArray[np.uint8]


class Batcher:
    """A batch waits briefly, and only for images that have arrived and are being decoded."""

    def __init__(self, classify: Callable[[Pixels], list[Prediction]], executor: Executor) -> None:
        self._classify, self._executor = classify, executor
        self._waiting: list[tuple[Pixels, asyncio.Future[Prediction]]] = []
        self._decoding: set[asyncio.Future[Pixels]] = set()
        self._worker: asyncio.Task[None] | None = None

    async def classify(self, decoding: asyncio.Future[Pixels]) -> Prediction:
        self._decoding.add(decoding)
        try:
            image = await decoding
        finally:
            self._decoding.discard(decoding)
        answer: asyncio.Future[Prediction] = asyncio.get_running_loop().create_future()
        self._waiting.append((image, answer))
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return await asyncio.shield(answer)  # A caller that gives up must not spoil its batch.

    async def _work(self) -> None:
        loop = asyncio.get_running_loop()
        while self._waiting:
            deadline = loop.time() + PATIENCE_SECONDS
            while self._decoding and len(self._waiting) < MAX_BATCH and loop.time() < deadline:
                await asyncio.wait(self._decoding, timeout=deadline - loop.time())
                await asyncio.sleep(0)  # Let those that are done join the queue.
            if loop.time() >= deadline:
                self._decoding.clear()  # These are slow, so no later batch waits for them.
            images, answers = zip(*self._waiting[:MAX_BATCH], strict=True)
            del self._waiting[:MAX_BATCH]
            try:
                rows = await loop.run_in_executor(self._executor, self._classify, np.stack(images))
            except Exception as error:
                for answer in answers:
                    answer.set_exception(error)
            else:
                for answer, row in zip(answers, rows, strict=True):
                    answer.set_result(row)

"""Load `paddlecnn serve` on loopback, check every answer, and compare many clients with one.

    python tools/load_test.py MODEL_DIR [--clients 16] [--requests 10000]

It starts its own server on a free port. Every tenth request is a bad one. The clients share the
machine with the server, so they are kept light: one thread, and requests that are built beforehand.
"""

import argparse
import asyncio
import io
import json
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

import paddlecnn

IMAGES = 200
TOLERANCE = 1e-4
MAX_GROWTH_MB = 20


@dataclass(frozen=True)
class Case:
    request: bytes
    probabilities: dict[str, float] | None = None
    """The right answer; None if the request must be refused."""

    def judge(self, status: int, body: bytes) -> str:
        if status >= 500:
            return "5xx"
        answer = json.loads(body)
        if self.probabilities is None:
            return "refused" if status >= 400 and answer["detail"] else "wrong"
        if status != 200:
            return "wrong"
        gaps = [abs(g["probability"] - self.probabilities[g["label"]]) for g in answer["top"]]
        gaps.append(abs(answer["probability"] - max(self.probabilities.values())))
        return "right" if max(gaps) <= TOLERANCE else "wrong"


def post(body: bytes, content_type: str = "image/png", query: str = "") -> bytes:
    head = f"POST /predict{query} HTTP/1.1\r\nHost: localhost\r\nContent-Type: {content_type}\r\n"
    return f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body


def make_cases(folder: Path) -> list[Case]:
    """Images whose answers differ, so that a crossed answer shows, with bad requests between."""
    model, random = paddlecnn.load(folder), np.random.default_rng(0)
    _, height, width = model.preprocessing.input
    files = []
    for _ in range(IMAGES):
        coarse, file = (
            Image.fromarray(random.integers(256, size=(4, 4, 3), dtype="u1")),
            io.BytesIO(),
        )
        coarse.resize((width, height)).save(file, "png")
        files.append(file.getvalue())
    rows = np.array([prediction.probabilities for prediction in model.predict(files)])
    alike = np.abs(rows[:, None] - rows).max(axis=2) <= 2 * TOLERANCE
    if alike.mean() > 0.5:
        sys.exit("This model answers most images alike, so a crossed answer would go unseen.")
    cases = [
        Case(post(file), dict(zip(model.classes, row.tolist(), strict=True)))
        for file, row in zip(files, rows, strict=True)
    ]
    bad = [
        post(b""),
        post(files[0][:80]),
        post(random.bytes(2000)),
        post(b"no form", "multipart/form-data; boundary=x"),
        post(files[0], query="?top=0"),
    ]
    for turn, place in enumerate(range(9, IMAGES, 10)):
        cases[place] = Case(bad[turn % len(bad)])
    return cases


@contextmanager
def serving(folder: Path) -> Iterator[tuple[psutil.Process, int]]:
    """The server's process, and its port."""
    command = [sys.executable, "-m", "paddlecnn", "serve", str(folder), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            assert server.stdout
            if not (line := server.stdout.readline()):
                sys.exit("The server did not start.")
            yield psutil.Process(server.pid), int(line.rpartition(b":")[2])
        finally:
            server.terminate()


async def load(port: int, cases: list[Case], clients: int, requests: int) -> Counter[str]:
    verdicts: Counter[str] = Counter()
    turns = (cases[turn % len(cases)] for turn in range(requests))

    async def client() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for case in turns:
            writer.write(case.request)
            head = (await reader.readuntil(b"\r\n\r\n")).lower()
            length = int(head.partition(b"content-length:")[2].split()[0])
            verdicts[case.judge(int(head.split()[1]), await reader.readexactly(length))] += 1
        writer.close()

    await asyncio.gather(*(client() for _ in range(clients)))
    return verdicts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model_dir", type=Path)
    parser.add_argument("--clients", type=int, default=16)
    parser.add_argument("--requests", type=int, default=10_000)
    arguments = parser.parse_args()
    cases, many, share = make_cases(arguments.model_dir), arguments.clients, arguments.requests // 5
    verdicts: Counter[str] = Counter()
    rates: dict[int, list[float]] = {1: [], many: []}
    memory = []
    with serving(arguments.model_dir) as (server, port):
        for clients in sorted({1, 2, 4, 8, many}):  # Each batch size is set up at its first use.
            asyncio.run(load(port, cases, clients, 100))
        for _ in range(5):  # Interleaved, so that a busy machine slows both alike.
            for clients, requests in ((1, max(share // 5, 1)), (many, share)):
                start = time.perf_counter()
                verdicts += asyncio.run(load(port, cases, clients, requests))
                rates[clients].append(requests / (time.perf_counter() - start))
            family = [server, *server.children()]  # On Windows, a launcher starts the real Python.
            memory.append(round(sum(process.memory_info().rss for process in family) / 1e6))
    alone, together = (float(np.median(rates[clients])) for clients in (1, many))
    result = {verdict: verdicts[verdict] for verdict in ("right", "refused", "wrong", "5xx")} | {
        "memory_mb": memory,
        "per_second_alone": round(alone),
        "per_second_together": round(together),
        "ratio": round(together / alone, 2),
    }
    print(json.dumps(result))
    sys.exit(bool(verdicts["wrong"] or verdicts["5xx"] or memory[-1] - memory[0] > MAX_GROWTH_MB))


if __name__ == "__main__":
    main()

"""Overload `paddlecnn serve` on loopback, and measure its delay, its memory and how it stops.

    python tools/overload_test.py MODEL_DIR [--format png] [--heatmap]

It starts its own server. While 40 uploads of 30 MB stall and four images of 48 megapixels are in
flight, it times small requests. Then it sends the same load again, and SIGTERM.
"""

import argparse
import io
import json
import socket
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from http.client import HTTPResponse
from pathlib import Path

import psutil
from load_test import post, serving
from PIL import Image

STALLED, STALLED_BYTES = 40, 30_000_000
HUGE, HUGE_SIZE = 4, (8000, 6000)


def encoded(size: tuple[int, int], format: str) -> bytes:
    """A plain image, so that the file is small. Transparency makes it costly to decode."""
    file, mode = io.BytesIO(), "RGB" if format == "jpeg" else "RGBA"
    Image.new(mode, size, (200, 90, 30, 200)).save(file, format)
    return file.getvalue()


def status(connection: socket.socket) -> int:
    with connection, HTTPResponse(connection) as response:
        response.begin()
        response.read()
        return response.status


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model_dir", type=Path)
    parser.add_argument("--format", default="png", help="the format of the huge images")
    parser.add_argument("--heatmap", action="store_true", help="ask for their heat maps too")
    arguments = parser.parse_args()
    query = "?heatmap=true" if arguments.heatmap else ""
    huge = post(encoded(HUGE_SIZE, arguments.format), query=query)
    small_image, unfinished = encoded((640, 480), "jpeg"), post(bytes(STALLED_BYTES))[:-1]

    with serving(arguments.model_dir) as (server, port), ExitStack() as stack:
        pool = stack.enter_context(ThreadPoolExecutor(1 + HUGE))

        def send(request: bytes) -> socket.socket:
            connection = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
            connection.sendall(request)
            return connection

        def peak_memory() -> int:
            peak = 0
            while server.status() != psutil.STATUS_ZOMBIE:
                peak = max(peak, server.memory_info().rss)
                time.sleep(0.01)
            return peak

        status(send(post(small_image, query=query)))
        idle, peak = server.memory_info().rss, pool.submit(peak_memory)
        try:
            stalled = [send(unfinished) for _ in range(STALLED)]
            working = [pool.submit(status, send(huge)) for _ in range(HUGE)]
            small, delays = Counter[int](), []
            while not all(future.done() for future in working):
                start = time.perf_counter()
                small[status(send(post(small_image)))] += 1
                delays.append(time.perf_counter() - start)
                time.sleep(0.05)
            stalled_statuses = Counter(map(status, stalled))
            for request in [unfinished] * STALLED + [huge] * HUGE:
                send(request)
        finally:
            start = time.perf_counter()
            server.terminate()
        result = {
            "small": small,
            "huge": Counter(future.result() for future in working),
            "stalled": stalled_statuses,
            "slowest_small_seconds": round(max(delays), 3),
            "idle_mb": round(idle / 1e6),
            "peak_mb": round(peak.result() / 1e6),
            "seconds_to_stop": round(time.perf_counter() - start, 1),
        }
    print(json.dumps(result))


if __name__ == "__main__":
    main()

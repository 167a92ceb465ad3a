"""`paddlecnn serve`: answer predictions over HTTP."""

import ipaddress
import logging
import socket

import click

from paddlecnn.cli.console import note, say
from paddlecnn.cli.predicting import with_model
from paddlecnn.errors import PaddleCNNError
from paddlecnn.inference.classifier import Classifier
from paddlecnn.inference.extras import require_extra


@click.command()
@with_model
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", type=click.IntRange(0, 65535), default=8000, show_default=True,
              help="The port; 0 takes any free one.")  # fmt: skip
@click.option("--max-upload", type=click.FloatRange(0.001, 2000), default=32, show_default=True,
              metavar="MB", help="The largest request to accept.")  # fmt: skip
def command(model: Classifier, host: str, port: int, max_upload: float) -> None:
    """Answer POST /predict over HTTP, with a page to drop images on. /docs describes the API."""
    require_extra("serve")
    from paddlecnn.serving.admission import MEGABYTE, Admission, Limits
    from paddlecnn.serving.batcher import MAX_BATCH
    from paddlecnn.serving.protocol import Server
    from paddlecnn.serving.server import create_app

    logging.getLogger("python_multipart").setLevel(logging.ERROR)  # The client is told instead.
    with _listen(host, port) as listener:
        admission = Admission(Limits(upload_bytes=round(max_upload * MEGABYTE)))
        app = create_app(model, admission, note)
        note("Preparing the model, so that the first request does not wait.")
        for count in 1, MAX_BATCH:
            model.prepare(count)
        address, port = listener.getsockname()[:2]
        if not ipaddress.ip_address(address).is_loopback:
            note("Other machines can reach this server, and it asks for no password.", "yellow")
        shown = f"[{address}]" if ":" in address else address
        say(f"Serving {model.folder} on {model.engine.place} at http://{shown}:{port}")
        try:
            Server(app, admission).run([listener])
        except KeyboardInterrupt:
            note("Stopped.")


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise PaddleCNNError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Choose another --port or --host."
        ) from None
    # Or an answer's body would wait 40 ms for its header to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener

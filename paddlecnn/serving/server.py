"""An HTTP service for one model: predictions, heat maps, and a page to try them on."""

import asyncio
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import Annotated, Any

from fastapi import FastAPI, HTTPException, Query, Request
from fastapi.responses import HTMLResponse, JSONResponse
from pydantic import BaseModel, Field
from starlette.datastructures import UploadFile
from starlette.requests import ClientDisconnect
from starlette.types import Message

from paddlecnn import __version__
from paddlecnn.data.images.decoding import BadImage, decode
from paddlecnn.errors import PaddleCNNError
from paddlecnn.inference.classifier import Classifier
from paddlecnn.inference.heatmap import last_map
from paddlecnn.reports.page import image_url, templates
from paddlecnn.results import Prediction
from paddlecnn.serving.batcher import Batcher
from paddlecnn.system import usable_cores

MEGABYTE = 1_000_000


class Guess(BaseModel):
    label: str
    probability: float


class Answer(Guess):
    top: list[Guess]
    mirror_views: bool = Field(description="Whether the image was averaged with its mirror image.")
    heatmap: str | None = Field(None, description="A `data:` address of a JPEG, if asked for.")


class Health(BaseModel):
    status: str = "ok"
    classes: list[str]
    input: tuple[int, int, int]
    place: str
    max_upload_bytes: int


_BINARY = {"type": "string", "format": "binary"}
_UPLOAD = {
    "required": True,
    "content": {
        "multipart/form-data": {"schema": {"type": "object", "properties": {"file": _BINARY}}},
        "application/octet-stream": {"schema": _BINARY},
    },
}
_REFUSALS: dict[int | str, dict[str, Any]] = {
    400: {"description": "The body is no readable image; `detail` says why."},
    413: {"description": "The body is over the upload limit."},
}


def create_app(model: Classifier, max_upload_bytes: int) -> FastAPI:
    """The model runs on one thread of its own, and images are decoded on others."""
    runner, decoders = ThreadPoolExecutor(1), ThreadPoolExecutor(usable_cores())
    batcher = Batcher(model.probabilities, runner)
    name, no_heatmap = model.folder.resolve().name, _why_no_heatmap(model)
    page = templates.get_template("serve.html").render(
        name=name,
        classes=model.classes,
        mirror_views=model.mirror_views,
        explainable=no_heatmap is None,
        limit=f"{max_upload_bytes / MEGABYTE:g} MB",
    )

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        with runner, decoders:
            yield

    app = FastAPI(title="paddlecnn", version=__version__, lifespan=lifespan, redoc_url=None)

    @app.get("/", include_in_schema=False)
    async def index() -> HTMLResponse:
        return HTMLResponse(page.encode(errors="replace"))

    @app.get("/health")
    async def health() -> Health:
        return Health(
            classes=model.classes,
            input=model.preprocessing.input,
            place=model.engine.place,
            max_upload_bytes=max_upload_bytes,
        )

    @app.post(
        "/predict",
        response_model=Answer,
        responses=_REFUSALS,
        openapi_extra={"requestBody": _UPLOAD},
    )
    async def predict(
        request: Request, top: Annotated[int, Query(ge=1)] = 5, heatmap: bool = False
    ) -> JSONResponse:
        """Classify one image, sent as the whole body or as the one file of a form."""
        content = await _uploaded(request, max_upload_bytes)
        if heatmap and no_heatmap:
            raise HTTPException(400, no_heatmap)
        extra: dict[str, object] = {"mirror_views": model.mirror_views}
        if heatmap:
            found = await _on(runner, model.explain, content)
            prediction = found.prediction
            extra["heatmap"] = await _on(decoders, lambda: image_url(found.overlay()))
        else:
            pixels = _on(decoders, decode, content, model.preprocessing)
            prediction = Prediction(model.record.classes, await batcher.classify(pixels))
        return JSONResponse(prediction.as_json(top) | extra)

    @app.exception_handler(PaddleCNNError)
    async def refuse(request: Request, error: PaddleCNNError) -> JSONResponse:
        return JSONResponse({"detail": str(error)}, 400 if isinstance(error, BadImage) else 500)

    return app


def _on(
    executor: ThreadPoolExecutor, function: Callable[..., Any], *arguments: Any
) -> asyncio.Future[Any]:
    return asyncio.get_running_loop().run_in_executor(executor, function, *arguments)


async def _uploaded(request: Request, limit: int) -> bytes:
    """The image's bytes. The limit counts what arrives too, since a body need state no length."""
    too_large = HTTPException(413, f"An upload may have at most {limit:,} bytes; scale it down.")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    received = 0

    async def receive() -> Message:
        nonlocal received
        message = await request.receive()
        received += len(message.get("body", b""))
        if received > limit:
            raise too_large
        return message

    limited = Request(request.scope, receive)
    try:
        if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
            return await limited.body()
        async with limited.form(max_files=1) as form:
            for _, value in form.multi_items():
                if isinstance(value, UploadFile):
                    return await value.read()
    except (ClientDisconnect, ValueError) as error:  # The form parser's errors are ValueErrors.
        raise HTTPException(400, f"The upload is incomplete or malformed. {error}") from None
    raise HTTPException(400, "The form has no file. Send one, as in: curl -F file=@photo.jpg")


def _why_no_heatmap(model: Classifier) -> str | None:
    try:
        last_map(model.record.graph)
    except PaddleCNNError as error:
        return str(error)
    return None

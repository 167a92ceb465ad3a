"""An HTTP service for one model: predictions, heat maps, and a page to try them on."""

import asyncio
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from functools import partial
from typing import Annotated, Any

from fastapi import FastAPI, HTTPException, Query, Request
from fastapi.responses import HTMLResponse, JSONResponse
from pydantic import BaseModel, Field

from paddlecnn import __version__
from paddlecnn.data.images.decoding import BadImage, decode
from paddlecnn.errors import PaddleCNNError
from paddlecnn.inference.classifier import Classifier
from paddlecnn.inference.heatmap import last_map
from paddlecnn.reports.page import image_url, templates
from paddlecnn.results import Prediction
from paddlecnn.serving.admission import MEGABYTE, Admission, Upload
from paddlecnn.serving.batcher import Batcher
from paddlecnn.serving.decoders import Decoders
from paddlecnn.serving.uploads import receive_image


class Guess(BaseModel):
    label: str = Field(description="The likeliest class.")
    probability: float = Field(description="Its probability, from 0 to 1.")


class Answer(Guess):
    labels: list[str] | None = Field(
        None,
        description="From a multi-label model, the classes that the image has. It may be empty.",
    )
    top: list[Guess] = Field(description="The likeliest classes, best first.")
    unsure: bool = Field(
        description="Whether the image is unlike the training images, or is too close to call."
    )
    mirror_views: bool = Field(description="Whether the image was averaged with its flipped copy.")
    heatmap: str | None = Field(None, description="A data: address of a JPEG, if you asked for it.")


class Health(BaseModel):
    status: str = "ok"
    classes: list[str]
    task: str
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
    400: {"description": "The image cannot be read, or the model has no heat map."},
    408: {"description": "The upload stalled, or took too long."},
    413: {"description": "The request is over the upload limit."},
    500: {"description": "The model failed. The server's own log says why."},
    503: {"description": "The server is busy or is stopping. Try again after Retry-After seconds."},
}


class _Predictor:
    """The model runs on one thread of its own, and images are decoded on others."""

    def __init__(self, model: Classifier) -> None:
        self._model, self._thread, self._decoders = model, ThreadPoolExecutor(1), Decoders()
        self._batcher = Batcher(model.predict_batch, self._thread)

    async def predict(self, upload: Upload) -> Prediction:
        to_pixels = partial(decode, preprocessing=self._model.preprocessing)
        decoding = asyncio.create_task(self._decoders.run(to_pixels, upload))
        return await self._batcher.classify(decoding)

    async def explain(self, upload: Upload) -> tuple[Prediction, str]:
        """The prediction, and the address of its heat map."""
        decoded = await self._decoders.run(self._model.decode_to_explain, upload)
        loop = asyncio.get_running_loop()
        found = await loop.run_in_executor(self._thread, self._model.explain_decoded, *decoded)
        return found.prediction, await asyncio.to_thread(lambda: image_url(found.overlay()))


def create_app(model: Classifier, admission: Admission, log: Callable[[str], None]) -> FastAPI:
    """The application. `log` gets the errors that name local paths, which no visitor may see."""
    predictor, no_heatmap = _Predictor(model), _why_no_heatmap(model)
    max_upload_bytes = admission.limits.upload_bytes

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        deadlines = asyncio.create_task(admission.enforce_deadlines())
        yield
        deadlines.cancel()

    # FastAPI's own documentation pages load their scripts from the internet.
    app = FastAPI(
        title="paddlecnn", version=__version__, lifespan=lifespan, docs_url=None, redoc_url=None
    )

    def page(template: str, **values: object) -> HTMLResponse:
        text = templates.get_template(template).render(
            name=model.folder.resolve().name, limit=f"{max_upload_bytes / MEGABYTE:g} MB", **values
        )
        return HTMLResponse(text.encode(errors="replace"))

    @app.get("/", include_in_schema=False)
    async def index() -> HTMLResponse:
        return page(
            "serve.html",
            classes=model.classes,
            mirror_views=model.mirror_views,
            explainable=no_heatmap is None,
            max_upload_bytes=max_upload_bytes,
        )

    @app.get("/docs", include_in_schema=False)
    async def docs() -> HTMLResponse:
        return page("api.html", fields=Answer.model_fields, refusals=_REFUSALS)

    @app.get("/health")
    async def health() -> Health:
        return Health(
            classes=model.classes,
            task=model.record.task,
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

        async def answer(upload: Upload) -> JSONResponse:
            await receive_image(request, upload, admission)
            extra: dict[str, object] = {"mirror_views": model.mirror_views}
            if not heatmap:
                prediction = await predictor.predict(upload)
            elif no_heatmap:
                raise HTTPException(400, no_heatmap)
            else:
                prediction, extra["heatmap"] = await predictor.explain(upload)
            return JSONResponse(prediction.as_json(top) | extra)

        return await admission.run(answer)

    @app.exception_handler(PaddleCNNError)
    async def refuse(request: Request, error: PaddleCNNError) -> JSONResponse:
        if not isinstance(error, BadImage):
            log(str(error))
            return JSONResponse({"detail": _REFUSALS[500]["description"]}, 500)
        if error.reason.startswith("HEIC"):  # The reason holds a command that installs the extra.
            log(str(error))
            return JSONResponse({"detail": "This server cannot read HEIC. Send JPEG or PNG."}, 400)
        return JSONResponse({"detail": str(error)}, 400)

    return app


def _why_no_heatmap(model: Classifier) -> str | None:
    try:
        last_map(model.record.graph)
    except PaddleCNNError as error:
        return str(error)
    return None

"""Reads the image out of a request: the whole body, or the one file of a form."""

import shutil

from fastapi import HTTPException, Request
from starlette.datastructures import UploadFile
from starlette.requests import ClientDisconnect
from starlette.types import Message

from paddlecnn.serving.admission import Admission, Upload


async def receive_image(request: Request, upload: Upload, admission: Admission) -> None:
    """Fill `upload.content`. Bytes are counted as they come, since a body need state no length."""
    limit = admission.limits.upload_bytes

    def check_size(size: int) -> None:
        if size > limit:
            raise HTTPException(413, f"An upload may have at most {limit:,} bytes; scale it down.")

    async def receive() -> Message:
        message = await request.receive()
        size = len(message.get("body", b""))
        check_size(upload.size + size)
        admission.count(upload, size)
        return message

    check_size(int(request.headers.get("content-length", 0)))
    counted = Request(request.scope, receive)
    try:
        if request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
            await _read_form(counted, upload)
        else:
            async for chunk in counted.stream():
                upload.content.write(chunk)
    except (ClientDisconnect, ValueError) as error:  # The form parser's errors are ValueErrors.
        raise HTTPException(400, f"The upload is incomplete or malformed. {error}") from None


async def _read_form(request: Request, upload: Upload) -> None:
    async with request.form(max_files=1) as form:
        for _, value in form.multi_items():
            if isinstance(value, UploadFile):
                shutil.copyfileobj(value.file, upload.content)
                return
    raise HTTPException(400, "The form has no file. Send one, as in: curl -F file=@photo.jpg")

"""The labelling page's HTTP interface."""

import secrets
from base64 import b64encode
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, PlainTextResponse
from pydantic import BaseModel, Field

from prefworld.teachers.verdicts import MAX_CLICKS
from prefworld.teachers.web.page_state import PageState
from prefworld.teachers.web.questions import (
    CHOICES,
    FOLLOW_UP_QUESTIONS,
    SIDE_TITLES,
    get_query_type,
    join_description,
)
from prefworld.teachers.web.rendered_pairs import encode_frames
from prefworld.teachers.web.responses import PageResponse
from prefworld.teachers.web.result_page import RESULT_FILE
from prefworld.teachers.web.views import Outcomes, View

STATIC_DIRECTORY = Path(__file__).parent / "page"
MAX_BODY_BYTES = 2048
SECURITY_HEADERS = {
    # A notebook may embed the page. Only a site that already has the token can do so.
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


Name = Annotated[str, Field(min_length=1, max_length=80)]
Index = Annotated[int, Field(ge=0, lt=2**63, strict=True)]


class ClientRequest(BaseModel):
    labeller: Name
    page: Name | None = None  # distinguishes two clients with the same labeller
    shown: Index | None = None  # the id of the pair on screen

    @property
    def session_id(self) -> str:
        return self.page or self.labeller


class QueryRequest(ClientRequest):
    id: Index


class AnswerRequest(QueryRequest):
    choice: Name
    seconds: Annotated[float, Field(ge=0, allow_inf_nan=False)]
    closer: Literal["left", "right", "equal"] | None = None
    cells: Annotated[set[Index], Field(max_length=MAX_CLICKS)] = set()
    complete: bool | None = None


def _make_page_config(view: View, description: str) -> dict[str, Any]:
    """Build the response fields that are the same for every pair."""
    query_type = get_query_type(view)
    tiles = view.render_tiles() if isinstance(view, Outcomes) else {}
    return {
        "question": view.question,
        "query_type": query_type,
        "verdicts": query_type == "verdict",
        "choices": CHOICES,
        "follow_up_questions": FOLLOW_UP_QUESTIONS,
        "side_title": SIDE_TITLES[query_type],
        "description": join_description(view, description),
        "tiles": [
            [name, b64encode(encode_frames([tile])).decode()] for name, tile in tiles.items()
        ],
    }


def _parse_response(body: AnswerRequest, query_type: str) -> PageResponse:
    """Convert ``body``. Raises a ``ValueError`` if a page of ``query_type`` cannot send it."""
    if body.choice not in CHOICES[query_type]:
        raise ValueError(f"choice must be one of {list(CHOICES[query_type])}, got {body.choice!r}")
    if body.complete and not body.cells:
        raise ValueError("complete=true needs at least one index in cells")
    complete = body.complete if body.cells else None  # it would cost a label, and say nothing
    response = PageResponse(body.choice, body.closer, tuple(sorted(body.cells)), complete)
    if response.follow_up_cost and body.choice != "neither":
        raise ValueError(f"a follow-up needs choice 'neither', got {body.choice!r}")
    return response


def make_app(page_state: PageState, token: str, description: str) -> FastAPI:
    """Build the ASGI application.

    Args:
        page_state: supplies the pairs and stores the responses.
        token: the access token that every request must pass as ``?token=``.
        description: a description of the task, shown on the page.
    """
    app = FastAPI(openapi_url=None)
    page_config = _make_page_config(page_state.queue.view, description)
    page_config["result_file"] = f"{page_state.database.path.absolute().parent.name}/{RESULT_FILE}"

    @app.middleware("http")
    async def check_request(
        request: Request, call_next: Callable[[Request], Awaitable[Response]]
    ) -> Response:
        request_token = request.query_params.get("token", "")
        if not secrets.compare_digest(request_token.encode(), token.encode()):
            return PlainTextResponse("Open the whole address that the run printed.", 403)
        if "transfer-encoding" in request.headers:
            return PlainTextResponse("Content-Length is required.", 411)
        if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
            return PlainTextResponse(f"Content-Length must be at most {MAX_BODY_BYTES}.", 413)
        response = await call_next(request)
        response.headers.update(SECURITY_HEADERS)
        return response

    @app.exception_handler(RequestValidationError)
    def report_validation_error(_: Request, error: RequestValidationError) -> Response:
        # The default handler echoes the input, and fails if that is not JSON-serializable.
        first_error = error.errors()[0]
        return PlainTextResponse(f"{first_error['loc'][-1]}: {first_error['msg']}", 422)

    @app.exception_handler(OSError)
    def report_storage_error(_: Request, error: OSError) -> Response:
        return PlainTextResponse(str(error), HTTPStatus.INSUFFICIENT_STORAGE)

    @app.get("/")
    def get_page() -> Response:
        template = (STATIC_DIRECTORY / "index.html").read_text("utf-8")
        return HTMLResponse(template.replace("$TOKEN", token))

    @app.get("/page.css")
    def get_stylesheet() -> Response:
        return Response((STATIC_DIRECTORY / "page.css").read_bytes(), media_type="text/css")

    @app.get("/{name}.js")
    def get_script(name: Literal["cells", "connection", "elements", "page", "player"]) -> Response:
        return Response(
            (STATIC_DIRECTORY / f"{name}.js").read_bytes(), media_type="text/javascript"
        )

    @app.get("/pictures/{query_id}/{name}")
    def get_image(query_id: int, name: str) -> Response:
        png = page_state.queue.render_worker.get_image(query_id, name)
        if png is None:
            raise HTTPException(404, f"id {query_id} has no image named {name!r}")
        return Response(png, media_type="image/png")

    @app.post("/lease")
    def lease_pairs(body: ClientRequest) -> dict[str, Any]:
        return page_state.lease_pairs(body.session_id, body.labeller, body.shown) | page_config

    @app.post("/answer")
    def record_response(body: AnswerRequest) -> dict[str, Any]:
        try:
            response = _parse_response(body, page_config["query_type"])
            is_known = page_state.record_response(body.id, body.labeller, response, body.seconds)
        except ValueError as error:
            raise HTTPException(422, str(error)) from None
        if not is_known:
            raise HTTPException(404, f"no pair has id {body.id}")
        return lease_pairs(body)

    @app.post("/undo")
    def undo_response(body: QueryRequest) -> dict[str, Any]:
        if not page_state.undo_response(body.id, body.session_id, body.labeller):
            raise HTTPException(409, f"the label of id {body.id} is final")
        return lease_pairs(body)

    @app.post("/finish")
    def finish_training(body: ClientRequest) -> dict[str, Any]:
        if not page_state.finish_training():
            raise HTTPException(409, "the training cannot be finished at this stage")
        return lease_pairs(body)

    return app

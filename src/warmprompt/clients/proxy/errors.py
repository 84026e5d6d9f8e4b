"""The proxy's own errors, in the form that the client's SDK reads."""

from __future__ import annotations

from starlette.requests import Request
from starlette.responses import JSONResponse

from ...wire.endpoints import endpoint_of

#: Anthropic's and OpenAI's type for each status.
_TYPES = {
    400: ("invalid_request_error", "invalid_request_error"),
    413: ("request_too_large", "invalid_request_error"),
    426: ("invalid_request_error", "invalid_request_error"),
    502: ("api_error", "server_error"),
}


def error_response(request: Request, status: int, reason: str) -> JSONResponse:
    """Return an error in Anthropic's form for its routes and its SDKs, else in OpenAI's."""
    endpoint, message = endpoint_of(request.scope["path"]), f"warmprompt: {reason}"
    anthropics, openais = _TYPES[status]
    if "anthropic-version" in request.headers or (endpoint and endpoint.api == "anthropic"):
        return JSONResponse({"type": "error", "error": {"type": anthropics, "message": message}}, status)
    return JSONResponse({"error": {"message": message, "type": openais, "param": None, "code": None}}, status)

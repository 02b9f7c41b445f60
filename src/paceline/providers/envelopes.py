"""Errors of Paceline's own, in the shape that the caller's SDK expects."""

import msgspec

from paceline.providers.model import Request

# For each status: the error's type at OpenAI, its type at Anthropic, and its status at Google.
_NAMES = {
    401: ("authentication_error", "authentication_error", "UNAUTHENTICATED"),
    402: ("insufficient_quota", "billing_error", "RESOURCE_EXHAUSTED"),
    403: ("permission_error", "permission_error", "PERMISSION_DENIED"),
    404: ("invalid_request_error", "not_found_error", "NOT_FOUND"),
    413: ("invalid_request_error", "request_too_large", "INVALID_ARGUMENT"),
    429: ("rate_limit_error", "rate_limit_error", "RESOURCE_EXHAUSTED"),
    502: ("server_error", "api_error", "UNAVAILABLE"),
    503: ("server_error", "api_error", "UNAVAILABLE"),
    504: ("server_error", "timeout_error", "DEADLINE_EXCEEDED"),
    529: ("server_error", "overloaded_error", "UNAVAILABLE"),
}
_CALLERS_FAULT = ("invalid_request_error", "invalid_request_error", "INVALID_ARGUMENT")
_SERVERS_FAULT = ("server_error", "api_error", "INTERNAL")


def error_body(request: Request | None, status: int, message: str, code: str) -> bytes:
    """Without a request it has OpenAI's shape, which most SDKs read."""
    openai_type, anthropic_type, google_status = _NAMES.get(status, _CALLERS_FAULT if status < 500 else _SERVERS_FAULT)
    api, provider = (request.api, request.provider) if request else ("", "")
    message = message.encode(errors="replace").decode()
    body: dict[str, object]
    if api == "messages":
        body = {"type": "error", "error": {"type": anthropic_type, "message": message, "code": code}}
    elif api in ("generate", "predict") or (provider in ("gemini", "vertex") and api != "chat"):
        reason = {"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": code, "domain": "paceline"}
        body = {"error": {"code": status, "message": message, "status": google_status, "details": [reason]}}
    else:
        error = {"message": message, "type": openai_type, "param": None, "code": code}
        flat = api == "http" or provider in ("cerebras", "cohere", "mistral")  # these keep the fields at the top
        body = {**error, "error": error} if flat else {"error": error}
    return msgspec.json.encode(body)

"""A request that the gateway answers itself, with an error."""

from aiohttp import web

from paceline.errors import PacelineError
from paceline.providers import error_body, read_request


class RejectionError(PacelineError):
    def __init__(self, status: int, code: str, message: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.status, self.code, self.headers = status, code, headers or {}

    def response(self, url: str, headers: dict[str, str]) -> web.Response:
        """In the error shape of the API at `url`, so that the caller's SDK shows the message."""
        request = read_request("POST", url, headers, b'{"model": "any"}')
        body = error_body(request, self.status, f"Paceline: {self}", self.code)
        return web.Response(status=self.status, body=body, headers={"content-type": "application/json"} | self.headers)

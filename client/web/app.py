"""The routes, as a WSGI application. Every request passes the same guards, and none changes the pool."""

import json
import time
from collections.abc import Collection, Iterable
from http import HTTPStatus
from importlib.resources import files
from typing import NamedTuple
from urllib.parse import parse_qsl
from wsgiref.types import StartResponse, WSGIEnvironment

from .admission import ReadPolicy, is_own_host
from .exposition import CONTENT_TYPE, Figures, exposition
from .parameters import BadRequest
from .token import SESSION_S, ViewerToken
from .views import Views

_CENSUS_TIMEOUT_S = 4.0
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_ALWAYS = [
    (
        "Content-Security-Policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    ),
    ("X-Content-Type-Options", "nosniff"),
    ("Cross-Origin-Resource-Policy", "same-origin"),
    ("Referrer-Policy", "same-origin"),
    ("Cache-Control", "no-store"),
]


class Response(NamedTuple):
    status: HTTPStatus
    body: bytes
    type: str = "text/plain; charset=utf-8"
    headers: tuple[tuple[str, str], ...] = ()


def _refusal(status: HTTPStatus, words: str, *headers: tuple[str, str]) -> Response:
    return Response(status, f"{words}\n".encode(errors="replace"), headers=headers)


_NO_TOKEN = _refusal(
    HTTPStatus.UNAUTHORIZED,
    "The token is missing or wrong. It is in the file that `pycondor web` names when it starts.",
    ("WWW-Authenticate", 'Bearer realm="pycondor"'),
)


class App:
    def __init__(
        self, views: Views, figures: Figures, token: ViewerToken, policy: ReadPolicy, hosts: Collection[str]
    ) -> None:
        self._views, self._figures = views, figures
        self._token, self._policy, self._hosts = token, policy, hosts
        self._static = {
            f"/{file.name}".removesuffix("index.html"): Response(
                HTTPStatus.OK, file.read_bytes(), f"{kind}; charset=utf-8"
            )
            for file in (files(__package__) / "static").iterdir()
            if (kind := _TYPES.get(file.name.rpartition(".")[2]))
        }

    def __call__(self, request: WSGIEnvironment, start: StartResponse) -> Iterable[bytes]:
        status, body, kind, headers = self._answer(request)
        described = [("Content-Type", kind), ("Content-Length", str(len(body)))]
        start(f"{status.value} {status.phrase}", [*described, *headers, *_ALWAYS])
        return [] if request["REQUEST_METHOD"] == "HEAD" else [body]

    def _answer(self, request: WSGIEnvironment) -> Response:
        path, ip = request["PATH_INFO"], request["REMOTE_ADDR"].removeprefix("::ffff:").partition("%")[0]
        if not is_own_host(request.get("HTTP_HOST", ""), self._hosts):
            return _refusal(
                HTTPStatus.MISDIRECTED_REQUEST,
                "This server does not go by that name. Use its address, or start it with -host NAME.",
            )
        if objection := self._policy.objection(ip):
            # The rule is for those who have the token.
            why = f": {objection}" if self._has_token(request) or self._has_session(request) else ""
            return _refusal(HTTPStatus.FORBIDDEN, f"The pool's READ policy rules out {ip}{why}.")
        methods = ("POST",) if path == "/api/session" else ("GET", "HEAD")
        if request["REQUEST_METHOD"] not in methods:
            return _refusal(
                HTTPStatus.METHOD_NOT_ALLOWED, "The dashboard only reads.", ("Allow", ", ".join(methods))
            )
        if path in self._static:
            return self._static[path]
        if path == "/api/session":
            return self._begin_session(request) if self._has_token(request) else _NO_TOKEN
        if not (self._has_token(request) or self._has_session(request)):
            return _NO_TOKEN
        if path == "/metrics":
            census = self._views.census.get(_CENSUS_TIMEOUT_S).value
            return Response(HTTPStatus.OK, exposition(census, self._figures.of_nodes(census)), CONTENT_TYPE)
        if (page := path.removeprefix("/api/")) not in self._views.pages:
            return _refusal(HTTPStatus.NOT_FOUND, "There is no such page. The dashboard is at /.")
        try:
            shown = self._views.show(page, dict(parse_qsl(request.get("QUERY_STRING", ""))))
        except BadRequest as error:
            return _refusal(HTTPStatus.BAD_REQUEST, str(error))
        return Response(HTTPStatus.OK, json.dumps(shown, separators=(",", ":")).encode(), "application/json")

    def _has_token(self, request: WSGIEnvironment) -> bool:
        scheme, _, shown = request.get("HTTP_AUTHORIZATION", "").partition(" ")
        return scheme.lower() == "bearer" and self._token.matches(shown.strip())

    def _has_session(self, request: WSGIEnvironment) -> bool:
        # Not by http.cookies, which drops them all if another server on this host has set an odd one.
        cookies = (each.strip().partition("=") for each in request.get("HTTP_COOKIE", "").split(";"))
        ours = (value for name, _, value in cookies if name == _cookie_name(request))
        return any(self._token.admits_session(value, time.time()) for value in ours)

    def _begin_session(self, request: WSGIEnvironment) -> Response:
        cookie = f"{_cookie_name(request)}={self._token.new_session(time.time())}"
        cookie += f"; Max-Age={SESSION_S}; HttpOnly; SameSite=Strict"
        cookie += "; Secure" * request.get("HTTP_ORIGIN", "").startswith("https:")  # Behind a proxy.
        return Response(HTTPStatus.OK, b"", headers=(("Set-Cookie", cookie),))


def _cookie_name(request: WSGIEnvironment) -> str:
    """Browsers share cookies among a host's ports."""
    return f"pycondor_{request['SERVER_PORT']}"

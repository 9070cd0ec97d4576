"""Serves an ASGI app to programs on this machine and to its own pages, and to no other site in a browser.

Whoever can start a run or replace a model can run code. Binding to loopback does not keep a web page out:
it can post to a loopback port, or point its own host name at one.
"""

import re
import socket

import uvicorn
from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocketClose

# On any port, because an SSH tunnel may listen on another one.
LOOPBACK_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")


def serve(app: ASGIApp, listener: int) -> None:
    """Run the app behind the check, on the file descriptor of a socket that the parent has bound."""

    async def checked(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or not (reason := _refusal(Headers(scope=scope))):
            await app(scope, receive, send)
        elif scope["type"] == "websocket":
            await WebSocketClose()(scope, receive, send)  # Before the handshake, this answers 403.
        else:
            await PlainTextResponse(reason, status_code=403)(scope, receive, send)

    config = uvicorn.Config(checked, log_level="warning", lifespan="on", timeout_graceful_shutdown=3)
    uvicorn.Server(config).run(sockets=[socket.socket(fileno=listener)])


def _refusal(headers: Headers) -> str | None:
    host = headers.get("host", "").lower()
    if not LOOPBACK_HOST.fullmatch(host):
        return "This server answers only as 127.0.0.1 or localhost. From another machine, use an SSH tunnel."
    # A browser names the page that a request comes from. Other programs name none.
    if headers.get("origin") not in (None, f"http://{host}"):
        return "This server takes no requests from another site's pages. Open its own address."
    return None

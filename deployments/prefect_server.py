"""Prefect's server on a socket that the parent has bound: `python -m ... FD MODE`."""

import re
import sys
from pathlib import Path

import prefect
from prefect.server.api.server import create_app
from starlette.requests import Request
from starlette.responses import RedirectResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from trainshed.deployments.same_origin import serve

OLD_UI_PAGE = re.compile(r"/(?!(api|v2|docs|ui-settings)(/|$))[\w/-]+")


def preferring_the_new_ui(app: ASGIApp) -> ASGIApp:
    """Redirect pages to Prefect's new UI. Prefect does that only for the front page, not for a run's link."""
    bundles = (getattr(prefect, name, None) for name in ("__ui_static_path__", "__ui_v2_static_path__"))
    if not all(bundle and Path(bundle).exists() for bundle in bundles):  # Prefect 3.10 is to have one UI.
        return app

    async def redirecting(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and _opens_the_old_ui(request := Request(scope)):
            page = f"/v2{scope['path']}?{request.url.query}".removesuffix("?")
            await RedirectResponse(page)(scope, receive, send)
        else:
            await app(scope, receive, send)

    return redirecting


def _opens_the_old_ui(request: Request) -> bool:
    is_page = request.method == "GET" and "text/html" in request.headers.get("accept", "")
    is_chosen = request.cookies.get("prefect_ui_version") == "v1"  # In the UI's settings.
    return is_page and not is_chosen and bool(OLD_UI_PAGE.fullmatch(request.scope["path"]))


if __name__ == "__main__":
    listener, mode = sys.argv[1:]
    serve(preferring_the_new_ui(create_app(ephemeral=mode == "embedded", final=True)), int(listener))

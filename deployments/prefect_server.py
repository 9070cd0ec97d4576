"""Prefect's server on a socket that the parent has bound: `python -m ... FD MODE`."""

import sys

from prefect.server.api.server import create_app

from trainshed.deployments.same_origin import serve

if __name__ == "__main__":
    listener, mode = sys.argv[1:]
    serve(create_app(ephemeral=mode == "embedded", final=True), int(listener))

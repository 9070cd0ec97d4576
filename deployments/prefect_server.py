"""Prefect's server on a socket that the parent has bound: `python -m ... FD MODE`."""

import socket
import sys

import uvicorn
from prefect.server.api.server import create_app

if __name__ == "__main__":
    listener, mode = sys.argv[1:]
    app = create_app(ephemeral=mode == "embedded", final=True)
    config = uvicorn.Config(app, log_level="warning", lifespan="on", timeout_graceful_shutdown=3)
    uvicorn.Server(config).run(sockets=[socket.socket(fileno=int(listener))])

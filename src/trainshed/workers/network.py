"""Workers' addresses, and listening on them."""

import errno
import socket
from urllib.parse import urlsplit

from trainshed.errors import InputError

DEFAULT_PORT = 7700


def split_address(text: str) -> tuple[str, int]:
    try:
        parts = urlsplit(f"//{text.strip()}")
        if parts.hostname and parts.netloc == text.strip() and not {" ", "@", ","} & set(parts.netloc):
            parts.hostname.encode("idna")  # The resolver does the same, and would raise in mid-run.
            return parts.hostname, DEFAULT_PORT if parts.port is None else parts.port
    except ValueError:
        pass
    raise ValueError(f"{text} is not an address such as 10.0.0.2 or 10.0.0.2:{DEFAULT_PORT}")


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def spell_address(text: str) -> str:
    host, port = split_address(text)
    if not port:
        raise ValueError(f"{text} needs a port from 1 to 65535")
    return join_address(host, port)


def listen(address: str, hint: str) -> socket.socket:
    host, port = split_address(address)
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise InputError(f"{address} is in use: choose another port. {hint}") from None
        if error.errno == errno.EACCES:
            raise InputError(f"{address} needs root. Choose a port above 1023.") from None
        raise InputError(f"{address} is not an address of this machine. {hint}") from None


def bound_address(listener: socket.socket) -> str:
    return join_address(*listener.getsockname()[:2])

"""Publishes the addresses of a running `trainshed up`, so that other commands use its servers."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass

from filelock import Timeout

from trainshed.cache.atomic import read_json, write_json
from trainshed.cache.home import check_home_is_writable, home
from trainshed.cache.locks import lock
from trainshed.errors import InputError

LOOPBACK = "127.0.0.1"
PREFECT_PORT = 4200
MLFLOW_PORT = 5000


@dataclass(frozen=True)
class Addresses:
    prefect_api: str
    mlflow: str
    places: dict[str, str]  # The store behind each of its own servers, since runs also open those directly.


def loopback_url(port: int) -> str:
    return f"http://{LOOPBACK}:{port}"


def running_services() -> Addresses | None:
    """Return the addresses of this home's `trainshed up`, or None if it is not running."""
    published = read_json(home() / "up.json")
    if not published:
        return None
    # The file outlives a killed `up`; its lock does not.
    try:
        with lock("up").acquire(timeout=0.2):
            return None
    except Timeout:
        return Addresses(published["prefect_api"], published["mlflow"], published.get("places", {}))


def store_served_at(address: str) -> str | None:
    """Return the name of the store that `trainshed up` serves at this address, if any."""
    services = running_services()
    return services.places.get(address) if services else None


@contextmanager
def services_lock() -> Iterator[None]:
    """Hold the lock that allows one `trainshed up` for each home."""
    check_home_is_writable()
    held = lock("up")
    try:
        held.acquire(timeout=1)
    except Timeout:
        raise InputError(
            f"`trainshed up` is already running on {home()}. Stop it, or set another TRAINSHED_HOME."
        ) from None
    try:
        (home() / "up.json").unlink(missing_ok=True)
        yield
    finally:
        (home() / "up.json").unlink(missing_ok=True)
        held.release()


def publish_addresses(addresses: Addresses) -> None:
    write_json(home() / "up.json", {"format": 1, **asdict(addresses)})

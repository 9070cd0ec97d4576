"""A short lock on a registered model, which holds between machines that share nothing but the registry."""

import random
import time
from collections.abc import Iterator
from contextlib import contextmanager

from mlflow import MlflowClient

from trainshed.events import check_in
from trainshed.store.marks import abandoned, marked
from trainshed.tracking.client import place_of

PREFIX = "trainshed.turn."
# A turn takes a few calls, so one of another home that is seen for this long has lost its process.
ABANDONED_SECONDS = 60


@contextmanager
def taking_a_turn(client: MlflowClient, name: str) -> Iterator[None]:
    """MLflow has no compare-and-set. Each sets a tag and then looks: of two at once, one sees the other."""
    place = f"{name} in {place_of(client)}"
    first_seen: dict[str, float] = {}
    while True:
        for killed in abandoned(place):
            client.delete_registered_model_tag(name, PREFIX + killed)
        with marked(place) as mark:
            ours = PREFIX + mark
            client.set_registered_model_tag(name, ours, "moving an alias")
            try:
                others = {tag for tag in client.get_registered_model(name).tags if tag.startswith(PREFIX)}
                if not (others := others - {ours}):
                    yield
                    return
            finally:
                client.delete_registered_model_tag(name, ours)
        for tag in others:
            if time.monotonic() - first_seen.setdefault(tag, time.monotonic()) > ABANDONED_SECONDS:
                client.delete_registered_model_tag(name, tag)
        time.sleep(random.uniform(0.05, 1))
        check_in()

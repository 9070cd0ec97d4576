"""This worker's place among the workers of one job. A worker that is given none is a chief, alone."""

import socket
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from trainshed.workers.network import bound_address, listen, split_address


@dataclass
class Place:
    rank: int = 0
    addresses: list[str] = field(default_factory=list)  # Of all the workers, by rank.
    listener: socket.socket | None = None  # Holds the port until the framework takes it.

    @property
    def is_chief(self) -> bool:
        return self.rank == 0


place = Place()


def hold_port(address: str) -> str:
    place.listener = listen(
        address, if_foreign="The first of strategy.hosts is the one that runs the recipe."
    )
    return bound_address(place.listener)


def take_place(rank: int, addresses: list[str], seconds: float) -> list[int]:
    """Returns the ranks that are out of reach from here. The framework would wait for them for ever."""

    def answers(address: str) -> bool:
        try:
            socket.create_connection(split_address(address), seconds).close()
        except OSError:
            return False
        return True

    place.rank, place.addresses = rank, addresses
    with ThreadPoolExecutor(len(addresses)) as callers:
        return [other for other, answered in enumerate(callers.map(answers, addresses)) if not answered]

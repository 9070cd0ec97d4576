"""Where an array lay when it was saved: on one device, or over a mesh of them."""

import math
from dataclasses import dataclass

Axes = str | tuple[str, ...] | None  # Those of the mesh over which one dimension is split.


@dataclass(frozen=True)
class Device:
    name: str  # As JAX spells it, such as cuda:0.

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Mesh:
    shape: tuple[int, ...]
    axis_names: tuple[str, ...]
    partition_spec: tuple[Axes, ...]
    device_ids: tuple[int, ...] | None  # Orbax does not record their platform.

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def layout(self) -> str:
        sides = (f"{name}={side}" for name, side in zip(self.axis_names, self.shape, strict=True))
        return f"mesh({', '.join(sides)})"

    def __str__(self) -> str:
        if not any(self.partition_spec):
            return f"{self.layout} replicated"
        parts = (f"({', '.join(axes)})" if isinstance(axes, tuple) else axes for axes in self.partition_spec)
        return f"{self.layout} P({', '.join(map(str, parts))})"


Placement = Device | Mesh

"""The UNet's settings, and how a checkpoint's shapes determine them. Checking them loads no framework."""

from typing import Any, ClassVar, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt

from trainshed.engines.settings import ONEDNN
from trainshed.errors import InputError
from trainshed.settings import Restorable
from trainshed.weights.opening import Subtree


def _ranks(layers: dict[str, dict[str, int]]) -> dict[str, int]:
    return {f"{layer}.{name}": rank for layer, ranks in layers.items() for name, rank in ranks.items()}


DENSE = {"kernel": 2, "bias": 1}
CONV = {"kernel": 4, "bias": 1}
NORM = {"scale": 1, "bias": 1}
BLOCK = _ranks({"gn1": NORM, "conv1": CONV, "cond_proj": DENSE, "gn2": NORM, "conv2": CONV})
PROJECTING_BLOCK = BLOCK | _ranks({"skip_conv": CONV})
LAYERS = {
    "class_emb": {"embedding": 2},
    "cond_proj1": DENSE,
    "cond_proj2": DENSE,
    "down1_block1": PROJECTING_BLOCK,
    "down1_block2": BLOCK,
    "down2_stride": CONV,
    "down2_block1": BLOCK,
    "down3_stride": CONV,
    "down3_block1": BLOCK,
    "up1_transpose": CONV,
    "up1_block1": PROJECTING_BLOCK,
    "up2_transpose": CONV,
    "up2_block1": PROJECTING_BLOCK,
    "out_gn": NORM,
    "out_conv": CONV,
}
RANKS = _ranks(LAYERS)  # The number of axes of each parameter.
DOWNSAMPLING = 4


class UNet(Restorable):
    TUNING: ClassVar[dict[str, str]] = ONEDNN

    widths: list[PositiveInt] = Field(min_length=3, max_length=3)  # At full, half and quarter size.
    class_width: PositiveInt
    time_width: PositiveInt | None  # None adds the time's encoding to the class's. A width joins them.
    time_scale: PositiveFloat
    cond_widths: list[PositiveInt] = Field(min_length=2, max_length=2)
    conditioning: Literal["shift", "scale_shift"]
    groups: PositiveInt
    norm_first: bool
    kernel: PositiveInt
    down_kernel: PositiveInt
    up_kernel: int = Field(ge=2)
    out_kernel: PositiveInt
    first_up: Literal["up1", "up2"]

    @property
    def steps_up(self) -> tuple[str, str]:
        return ("up1", "up2") if self.first_up == "up1" else ("up2", "up1")

    def check(self, data: Any) -> None:
        if (side := data.image_size) % DOWNSAMPLING:
            raise InputError(
                f"The UNet halves an image twice, so data.image_size={side} should be a multiple of "
                f"{DOWNSAMPLING}, such as {side + -side % DOWNSAMPLING}."
            )

    def matched_to_checkpoint(self) -> tuple[Self, list[str]]:
        """Return these settings as the checkpoint's shapes determine them, and any warnings about it."""
        if self.pretrained is None:
            return self, []
        found = Subtree(self.pretrained, self.subtree, RANKS)
        for name, rank in RANKS.items():
            if len(shape := found.shape(name)) != rank or 0 in shape:
                raise InputError(f"{found}: {name} has the shape {shape}, and should have {rank} axes.")
        return self.model_copy(update=self._infer_from(found)), found.warnings()

    def _infer_from(self, found: Subtree) -> dict[str, Any]:
        def kernel(layer: str) -> tuple[int, ...]:
            return found.shape(f"{layer}.kernel")

        widths = [kernel(f"down{level}_block1.conv1")[-1] for level in (1, 2, 3)]
        class_width = found.shape("class_emb.embedding")[1]
        from_the_bottom = [
            name for name in self.steps_up if kernel(f"{name}_transpose")[2:] == (widths[2], widths[1])
        ]
        has_scales = kernel("down1_block1.cond_proj")[1] == 2 * widths[0]
        return {
            "widths": widths,
            "class_width": class_width,
            "time_width": max(kernel("cond_proj1")[0] - class_width, 0) or None,
            "cond_widths": [kernel("cond_proj1")[1], kernel("cond_proj2")[1]],
            "conditioning": "scale_shift" if has_scales else "shift",
            # This block halves its width, so the norm's size shows on which side of the convolution it is.
            "norm_first": found.shape("up1_block1.gn1.scale") != kernel("up1_block1.conv1")[-1:],
            "kernel": kernel("down1_block1.conv1")[0],
            "down_kernel": kernel("down2_stride")[0],
            "up_kernel": kernel("up1_transpose")[0],
            "out_kernel": kernel("out_conv")[0],
            "first_up": next(iter(from_the_bottom), self.first_up),
        }

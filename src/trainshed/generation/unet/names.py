"""The UNet's 83 parameters, each with its number of axes."""

from trainshed.settings import flatten

DENSE = {"kernel": 2, "bias": 1}
CONV = {"kernel": 4, "bias": 1}
NORM = {"scale": 1, "bias": 1}
BLOCK = {"gn1": NORM, "conv1": CONV, "cond_proj": DENSE, "gn2": NORM, "conv2": CONV}
CHANGING_BLOCK = BLOCK | {"skip_conv": CONV}
LAYERS = {
    "class_emb": {"embedding": 2},
    "cond_proj1": DENSE,
    "cond_proj2": DENSE,
    "down1_block1": CHANGING_BLOCK,
    "down1_block2": BLOCK,
    "down2_stride": CONV,
    "down2_block1": BLOCK,
    "down3_stride": CONV,
    "down3_block1": BLOCK,
    "up1_transpose": CONV,
    "up1_block1": CHANGING_BLOCK,
    "up2_transpose": CONV,
    "up2_block1": CHANGING_BLOCK,
    "out_gn": NORM,
    "out_conv": CONV,
}
RANKS: dict[str, int] = flatten(LAYERS)

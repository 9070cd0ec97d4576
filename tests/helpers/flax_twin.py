"""The UNet in Flax NNX, saved by Orbax with its answers: `flax_twin.py FOLDER`."""

import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
from flax import nnx

CLASSES = 3


def blank(layer, *arguments, **options):
    return layer(*arguments, rngs=nnx.Rngs(0), **options)


def norm(width):
    return blank(nnx.GroupNorm, width, num_groups=np.gcd(8, width).item())


class Block(nnx.Module):
    def __init__(self, given, width, condition, other_way):
        self.other_way = other_way
        self.gn1, self.gn2 = norm(given if other_way else width), norm(width)
        self.conv1, self.conv2 = blank(nnx.Conv, given, width, (3, 3)), blank(nnx.Conv, width, width, (3, 3))
        self.cond_proj = blank(nnx.Linear, condition, width * (1 + other_way))
        self.skip_conv = blank(nnx.Conv, given, width, (1, 1)) if given != width else None

    def __call__(self, x, condition):
        told = self.cond_proj(condition)[:, None, None]
        if self.other_way:
            scale, shift = jnp.split(told, 2, -1)
            h = self.conv1(nnx.silu(self.gn1(x))) * (1 + scale) + shift
            h = self.conv2(nnx.silu(self.gn2(h)))
        else:
            h = nnx.silu(self.gn1(self.conv1(x))) + told
            h = nnx.silu(self.gn2(self.conv2(h)))
        return h + (self.skip_conv(x) if self.skip_conv else x)


class Twin(nnx.Module):
    """`other_way` makes the other choice wherever the shapes can tell."""

    def __init__(self, other_way):
        a, b, c = (6, 12, 20) if other_way else (4, 16, 24)
        down, up, out = (4, 3, 1) if other_way else (3, 4, 3)
        self.other_way = other_way
        self.ups = ("up2", "up1") if other_way else ("up1", "up2")
        self.class_emb = blank(nnx.Embed, CLASSES + (not other_way), 6)
        self.cond_proj1 = blank(nnx.Linear, 6 + 5 * other_way, 10)
        self.cond_proj2 = blank(nnx.Linear, 10, 7)
        self.down1_block1, self.down1_block2 = Block(3, a, 7, other_way), Block(a, a, 7, other_way)
        self.down2_stride = blank(nnx.Conv, a, b, (down, down), strides=2)
        self.down3_stride = blank(nnx.Conv, b, c, (down, down), strides=2)
        self.down2_block1, self.down3_block1 = Block(b, b, 7, other_way), Block(c, c, 7, other_way)
        for name, given, width in zip(self.ups, (c, b), (b, a), strict=True):
            setattr(self, f"{name}_transpose", blank(nnx.ConvTranspose, given, width, (up, up), strides=2))
            setattr(self, f"{name}_block1", Block(2 * width, width, 7, other_way))
        self.out_gn, self.out_conv = norm(a), blank(nnx.Conv, a, 3, (out, out))

    def __call__(self, x, t, labels):
        waves = 2 if self.other_way else 3
        angles = 1000 * t[:, None] * jnp.exp(-jnp.log(10_000) * jnp.arange(waves) / waves)
        time, of_class = jnp.concatenate([jnp.sin(angles), jnp.cos(angles)], -1), self.class_emb(labels)
        joined = jnp.concatenate([time, t[:, None], of_class], -1) if self.other_way else time + of_class
        condition = nnx.silu(self.cond_proj2(nnx.silu(self.cond_proj1(joined))))
        full = self.down1_block2(self.down1_block1(x, condition), condition)
        half = self.down2_block1(self.down2_stride(full), condition)
        h = self.down3_block1(self.down3_stride(half), condition)
        for name, beside in zip(self.ups, (half, full), strict=True):
            h = jnp.concatenate([getattr(self, f"{name}_transpose")(h), beside], -1)
            h = getattr(self, f"{name}_block1")(h, condition)
        return self.out_conv(nnx.silu(self.out_gn(h)))


def save(folder, other_way):
    random = np.random.default_rng(other_way)

    def sampled(path, shaped):
        std = np.prod(shaped.shape[:-1]) ** -0.5
        # Faint values before a norm, so that its epsilon matters.
        std *= 0.01 if "'conv1'" in jax.tree_util.keystr(path) else 1
        return jnp.asarray(random.normal(0, std, shaped.shape).astype(np.float32))

    graph, state = nnx.split(nnx.eval_shape(lambda: Twin(other_way)))
    state = jax.tree_util.tree_map_with_path(sampled, state)
    inputs = random.normal(size=(3, 8, 8, 3)).astype(np.float32), np.float32([0, 0.3, 0.9]), np.arange(3)
    answers = jax.jit(lambda state: nnx.merge(graph, state)(*inputs))(state)
    np.savez(folder.with_suffix(".npz"), *inputs, answers)
    tree = {"model": state, "optimizer": {"mu": {"out_conv": state.out_conv}}} if other_way else state
    with ocp.CheckpointManager(folder) as manager:
        manager.save(1, args=ocp.args.Composite(state=ocp.args.StandardSave(tree)))


if __name__ == "__main__":
    save(Path(sys.argv[1]) / "as_ours", False)
    save(Path(sys.argv[1]) / "other_way", True)

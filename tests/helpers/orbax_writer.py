"""Checkpoints as Orbax itself writes them. One process writes all, since importing JAX is slow."""

import os
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np

LAYOUTS = {
    f"zarr{zarr}-{'ocdbt' if ocdbt else 'plain'}": {"use_zarr3": zarr == 3, "use_ocdbt": ocdbt}
    for zarr in (2, 3)
    for ocdbt in (True, False)
}


def noise(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


# What each layout holds, by stored name.
VALUES = {
    "dense.kernel": noise(64, 48),
    "dense.bias": np.zeros(48, np.float32),
    "half": noise(6, 5).astype(ml_dtypes.bfloat16),
    "eighth": noise(7).astype(ml_dtypes.float8_e4m3fn),
    "split": noise(32, 64),
    "rows": noise(8, 3),
    "everywhere": noise(5),
    "second": noise(3),
    "host": np.array([np.nan, -0.0, np.inf, 5e-324]),
    "mask": np.array([True, False, True]),
    "step": np.array(7),
    "layers.0": noise(2),
    "layers.1": noise(4),
}
ODD_NAMES = [
    "a.b.c",
    "by_number.2",
    "by_number.10",
    "clear\x1b[2J",
    "mlp/~/linear.w",
    "größe 重み",
    "x???>>>",
]


def write_checkpoints(root):
    environment = {"JAX_PLATFORMS": "cpu", "XLA_FLAGS": "--xla_force_host_platform_device_count=4"}
    subprocess.run([sys.executable, __file__, root], env=os.environ | environment, check=True)
    return root


def _write(root):
    import jax
    import orbax.checkpoint as ocp
    from jax.sharding import Mesh, NamedSharding, PartitionSpec

    mesh = Mesh(np.reshape(jax.devices(), (2, 2)), ("data", "model"))

    def put(name, *spec):
        return jax.device_put(VALUES[name], NamedSharding(mesh, PartitionSpec(*spec)))

    def on(name, device=0):
        return jax.device_put(VALUES[name], jax.devices()[device])

    def save(name, tree, **layout):
        ocp.Checkpointer(ocp.PyTreeCheckpointHandler(**layout)).save(root / name, tree)

    tree = {
        "dense": {"kernel": on("dense.kernel"), "bias": on("dense.bias")},
        "half": on("half"),
        "eighth": on("eighth"),
        "split": put("split", "data", "model"),
        "rows": put("rows", ("data", "model"), None),
        "everywhere": put("everywhere"),
        "second": on("second", 1),
        "host": VALUES["host"],
        "mask": VALUES["mask"],
        "step": 7,
        "layers": [on("layers.0"), on("layers.1")],
        "note": "first try",
        "nothing": None,
        "empty": {},
    }
    for name, layout in LAYOUTS.items():
        save(name, tree, **layout)
    one = on("second")
    odd = {"a.b": {"c": one}, "by_number": {2: one, 10: one}, "mlp/~/linear": {"w": one}}
    odd |= dict.fromkeys(["clear\x1b[2J", "größe 重み", "x???>>>"], one)
    odd |= {"texts/a": "nested", "texts~1b": "escaped"}
    save("odd-ocdbt", odd)
    save("odd-plain", odd, use_ocdbt=False)
    save("clash", {"a.b": one, "a": {"b": one}})
    save("nibbles", {"packed": jax.device_put(np.arange(4).astype(ml_dtypes.int4))})
    with ocp.CheckpointManager(root / "run") as manager:
        for step in (9, 10):
            items = {
                "params": ocp.args.StandardSave({"w": np.full(3, step, np.float32)}),
                "optimizer": ocp.args.StandardSave({"w": one, "count": step}),
                "config": ocp.args.JsonSave({"lr": 0.1}),
            }
            manager.save(step, args=ocp.args.Composite(**items))
    with ocp.CheckpointManager(
        root / "single", options=ocp.CheckpointManagerOptions(step_prefix="step")
    ) as manager:
        manager.save(3, args=ocp.args.StandardSave({"w": one}))


if __name__ == "__main__":
    _write(Path(sys.argv[1]))

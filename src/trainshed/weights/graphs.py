"""The weights of a Keras model that was exported as a TensorFlow graph. This runs on a worker."""

from collections import Counter
from pathlib import Path

import numpy as np
import tensorflow as tf
from safetensors.numpy import save_file

from trainshed.cache.atomic import read_json
from trainshed.errors import InputError

# Keras's path of each of `model.variables`, where the export recorded them. TensorFlow's own names are the
# same, except that they skip the inner layers of a layer that was built on symbolic input.
PATH_NAMES = "paths.json"


def copy_weights(graph: Path, file: Path) -> None:
    """Copy a graph's weights into a safetensors file, which the caller reads with no TensorFlow."""
    try:
        with tf.device("CPU"):
            loaded = tf.saved_model.load(str(graph))
    except Exception as error:  # TensorFlow and protobuf raise a different kind for each damaged file.
        raise InputError(f"its graph is damaged ({type(error).__name__})") from error
    variables = getattr(loaded, "variables", [])
    names = [variable.name.removesuffix(":0") for variable in variables]
    arrays = {}
    seen: Counter[str] = Counter()
    for path, variable in zip(read_json(graph / PATH_NAMES).get("paths", names), variables, strict=True):
        name = path.replace("/", ".")
        if name.endswith("seed_generator_state"):  # Dropout's, which Keras does not count as a weight.
            continue
        seen[name] += 1
        # Keras lets two layers have one path.
        arrays[name if seen[name] == 1 else f"{name}#{seen[name]}"] = np.asarray(variable.numpy())
    save_file(arrays, file)

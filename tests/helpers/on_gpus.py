"""What the tests of GPUs ask a worker. Each imports its own framework, which pytest itself never loads."""

import os


def keras_state(devices=None, graph=None):
    """Return TF32's state and the memory setting, after `activate` or else after `load_graph`."""
    import tensorflow as tf

    from trainshed.engines.keras.devices import activate
    from trainshed.serving.graph import load_graph

    tf.config.experimental.enable_tensor_float_32_execution(True)
    if graph:
        del os.environ["TF_FORCE_GPU_ALLOW_GROWTH"]  # A served model has no parent that sets it.
        load_graph(graph)
    else:
        activate(devices)
    return tf.config.experimental.tensor_float_32_execution_enabled(), os.environ["TF_FORCE_GPU_ALLOW_GROWTH"]


def imports_of_tensorflow():
    """Return whether JAX came with TensorFlow, and whether it can be imported afterwards."""
    import importlib.util
    import sys

    sys.modules.pop("jax", None)  # The suite's own sitecustomize hides it.
    import tensorflow  # noqa: F401

    return "jax" in sys.modules, bool(importlib.util.find_spec("jax"))


def predictor_on(folder, device):
    """Return the device of the predictor's weights, and its tokens in a batch."""
    from trainshed.serving.qa import Predictor

    predictor = Predictor(folder, device=device)
    return next(predictor.network.parameters()).device.type, predictor.batch_tokens


def recomputation_errors():
    """Return the gradient's error where torch keeps no random state, without our replay and with it."""
    import functools

    import torch
    from torch.utils.checkpoint import checkpoint

    from trainshed.engines.torch.stage import replay_random_state

    def gradient(run):
        torch.manual_seed(0)
        values = torch.ones(64, requires_grad=True)
        run(lambda each: torch.dropout(each, 0.5, True) ** 2, values).sum().backward()
        return torch.cat([values.grad, torch.rand(1)])  # Later draws must not change either.

    plain = gradient(lambda function, values: function(values))
    forgetful = functools.partial(checkpoint, use_reentrant=False, preserve_rng_state=False)
    replaying = functools.partial(forgetful, context_fn=lambda: replay_random_state(torch))
    return [float((gradient(run) - plain).abs().max()) for run in (forgetful, replaying)]

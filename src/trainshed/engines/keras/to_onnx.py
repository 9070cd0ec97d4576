"""Converts TensorFlow graphs to ONNX."""

from pathlib import Path
from typing import Any

import onnx
import tensorflow as tf
import tf2onnx

from trainshed.errors import InputError, list_some

OPSET = 17


def convert_saved_model(graph: Any, file: Path) -> None:
    """Write the `serve` of a loaded graph, as export.py has saved it."""
    model, _ = tf2onnx.convert.from_function(
        tf.function(graph.serve, autograph=False), graph.serve.input_signature, opset=OPSET
    )
    # tf2onnx only logs an operation that it does not know, and leaves it in the graph.
    if unknown := sorted({node.op_type for node in model.graph.node if not onnx.defs.has(node.op_type)}):
        raise InputError(f"ONNX has no counterpart of the model's {list_some(unknown)}.")
    file.write_bytes(model.SerializeToString())


def convert_constant_function(function: Any) -> bytes:
    """Convert a `tf.function` of constants. ONNX Runtime optimises it, in far less time than tf2onnx."""
    traced = function.get_concrete_function()
    inputs, outputs = ([each.name for each in tensors] for tensors in (traced.inputs, traced.outputs))
    graph = tf2onnx.tfonnx.process_tf_graph(
        traced.graph, opset=OPSET, input_names=inputs, output_names=outputs
    )
    return bytes(graph.make_model("").SerializeToString())

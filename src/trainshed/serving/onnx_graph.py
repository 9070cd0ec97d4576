"""Runs the network of an exported model, which has this file in place of its framework's own."""

from pathlib import Path
from typing import Any

ONNX_FILE = "model.onnx"


class OnnxGraph:
    def __init__(self, model: Path | bytes, threads: int = 0) -> None:
        import onnxruntime  # A registered model that is not exported does without it.

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        # Else its threads keep the cores busy while the next request is being read.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self.session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        self.inputs: list[str] = [each.name for each in self.session.get_inputs()]

    def serve(self, *arrays: Any) -> Any:
        return self.session.run(None, dict(zip(self.inputs, arrays, strict=True)))[0]

"""Files of named arrays: Orbax checkpoints and safetensors."""

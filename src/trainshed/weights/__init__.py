"""Files of named arrays (Orbax checkpoints and safetensors), and the pretrained models that hold them."""

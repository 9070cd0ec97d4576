"""The class-conditional UNet, with the names and the layout of its Flax NNX counterpart."""

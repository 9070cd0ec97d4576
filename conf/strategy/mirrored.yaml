# A copy of the model on each GPU, or on `strategy.devices`.
name: mirrored

# @package _global_
# A small MLP on Imagenette: a quick way to compare strategies.
# trainshed run train/imagenette-mlp
defaults:
  - /data: imagenette
  - /model: mlp
train: {epochs: 6, batch_size: 256, optimizer: adam, lr: 1e-3, schedule: constant}

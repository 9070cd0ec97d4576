# @package _global_
# A residual ConvNet on Imagenette at 128 px, from random weights.
# trainshed run train/imagenette
defaults:
  - /data: imagenette
  - /model: whitened-resnet
data:
  resize: stretch
train:
  epochs: 5
  batch_size: 64
  optimizer: muon
  lr: 6e-3
  momentum: 0.8
  schedule: linear
  warmup_share: 0.05
  weight_decay: 0.05
  label_smoothing: 0.1
  augment: {flip: true, shift: 0.125}

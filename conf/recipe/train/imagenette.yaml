# @package _global_
# A residual ConvNet on Imagenette at 128 px, from random weights.
# trainshed run train/imagenette
defaults:
  - /data: imagenette
  - /model: resnet
train:
  epochs: 5
  batch_size: 32
  lr: 2e-3
  warmup_share: 0.2
  weight_decay: 0.05
  label_smoothing: 0.1
  augment: {flip: true, shift: 0.0625}

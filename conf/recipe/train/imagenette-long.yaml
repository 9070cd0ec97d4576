# @package _global_
# A larger residual ConvNet on Imagenette for 20 epochs, for a GPU.
# trainshed run train/imagenette-long     unmeasured; fast.ai's leaderboard has 91.6% at this size and length
defaults:
  - imagenette
  - override /model: wide-resnet
train:
  epochs: 20
  patience: null

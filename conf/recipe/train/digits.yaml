# @package _global_
# A small ConvNet on scikit-learn's handwritten digits: no download.
# trainshed run train/digits
defaults:
  - /data: digits
  - /model: convnet
train: {epochs: 20, batch_size: 32, lr: 3e-3}

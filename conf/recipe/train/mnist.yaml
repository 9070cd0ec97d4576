# @package _global_
# A small ConvNet on MNIST.
# trainshed run train/mnist
defaults:
  - /data: mnist
  - /model: convnet
train: {epochs: 4, batch_size: 128, lr: 3e-3}

# @package _global_
# A class-conditional UNet that generates digits, trained on MNIST by flow matching.
# trainshed run train/unet evaluate.judge=mnist
defaults:
  - /data: mnist
  - /model: unet
data: {problem: trainshed.generation}
train: {epochs: 3, batch_size: 64, lr: 3e-3}

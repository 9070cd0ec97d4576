# @package _global_
# Image classification on your own photos, with a pretrained ResNet-18.
# trainshed run train/images data.source=FOLDER register.name=NAME
defaults:
  - /model: pretrained
data: {image_size: 224}
train: {epochs: 20, batch_size: 16, lr: 6e-3}
register: {policy: not_worse}

# @package _global_
# A grid over the learning rate and the batch, on Imagenette or on your own images.
# trainshed run search/images data.source=~/pets register.name=pets
search:
  recipe: train/imagenette
  space:
    train.lr: [1e-3, 4e-3]
    train.batch_size: [32, 64]

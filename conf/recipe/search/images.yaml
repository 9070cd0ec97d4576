# @package _global_
# Hyperparameter search over learning rate and batch size, on Imagenette or your images.
# trainshed run search/images data.source=~/pets register.name=pets
search:
  recipe: train/imagenette
  space:
    train.lr: [3e-3, 6e-3]
    train.batch_size: [32, 64]

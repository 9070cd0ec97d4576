# @package _global_
# A grid over the sizes of train/jets's Particle Flow Network.
# trainshed run search/pfn train.lr=1e-3,3e-3
search:
  recipe: train/jets
  space:
    model.phi_sizes: [[120, 120, 100], [125, 125, 100]]
    model.f_sizes: [[120, 120, 120], [125, 125, 125]]

# @package _global_
# Hyperparameter search over the layer sizes of the network in train/jets.
# trainshed run search/pfn train.lr=1e-3,3e-3
search:
  recipe: train/jets
  space:
    model.phi_sizes: [[120, 120, 100], [125, 125, 100]]
    model.f_sizes: [[120, 120, 120], [125, 125, 125]]

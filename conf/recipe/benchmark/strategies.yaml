# @package _global_
# Times a train recipe under each distribution strategy.
# trainshed run benchmark/strategies benchmark.recipe=train/mnist
benchmark:
  recipe: train/imagenette-mlp
  strategies: [one_device, mirrored, central_storage, multi_worker]
  batches: [global]
  small: {steps: 32, held_out: 1000}

# @package _global_
# Times MNIST on 1, 2, 3 and 4 devices (towers), to show how training scales.
# trainshed run benchmark/towers
defaults:
  - /data: mnist
  - /model: towers
  - /strategy: central_storage
train: {batch_size: 4096, optimizer: adam, lr: 1e-3, schedule: constant}
benchmark:
  steps: 160
  warmup_steps: 1
  small: {batch_size: 36, steps: 8, held_out: 360}

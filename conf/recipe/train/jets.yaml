# @package _global_
# A Particle Flow Network that classifies quark and gluon jets.
# trainshed run train/jets
defaults:
  - /data: jets
  - /model: pfn
train: {epochs: 20, batch_size: 256, optimizer: adam, lr: 3e-3}

# Tells rings, crosses and squares apart.
defaults:
  - /data: shapes
  - /model: tiny
train:
  epochs: 8
  batch_size: 16
  lr: 0.02
  augment: {flip: true}

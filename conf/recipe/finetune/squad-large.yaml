# @package _global_
# BERT-Large on SQuAD, pipeline-parallel over four devices.
# trainshed run finetune/squad-large     published: 84.5 exact match, 91.0 F1; not reproduced here
defaults:
  - /data: squad
  - /model: encoder
  - _self_
model:
  pretrained: google-bert/bert-large-uncased
parallel:
  layers_per_stage: [3, 7, 7, 7]
train: {epochs: 2, batch_size: 256, micro_batch_size: 4, lr: 2e-4, recompute: true}

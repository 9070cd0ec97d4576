# @package _global_
# BERT-Base on SQuAD question answering.
# trainshed run finetune/squad     published: 81.2 exact match, 88.5 F1; not reproduced here
defaults:
  - /data: squad
  - /model: encoder
train: {epochs: 2, batch_size: 12, lr: 3e-5}

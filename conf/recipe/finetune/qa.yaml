# @package _global_
# Your own questions, starting from a model that has learnt SQuAD's.
# trainshed run finetune/qa data.source=questions.csv register.name=NAME
defaults:
  - /model: encoder
  - _self_
data:
  problem: trainshed.qa
model:
  pretrained: distilbert/distilbert-base-cased-distilled-squad
train: {epochs: 2, batch_size: 12, lr: 3e-5}

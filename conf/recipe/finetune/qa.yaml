# @package _global_
# Question answering on your own data, from a model already fine-tuned on SQuAD.
# trainshed run finetune/qa data.source=questions.csv register.name=NAME
defaults:
  - /model: encoder
  - _self_
data:
  problem: trainshed.qa
model:
  pretrained: distilbert/distilbert-base-cased-distilled-squad
train: {epochs: 2, batch_size: 12, lr: 3e-5}

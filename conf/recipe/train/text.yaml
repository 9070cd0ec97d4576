# @package _global_
# Classes for your own messages or documents, with a frozen sentence encoder.
# trainshed run train/text data.source=FILE data.target=COLUMN register.name=NAME
defaults:
  - /model: sentence-encoder
  - _self_
data:
  problem: trainshed.text
register: {policy: not_worse, refit: auto}

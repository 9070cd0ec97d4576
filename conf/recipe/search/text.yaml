# @package _global_
# Hyperparameter search over the head of train/text. The texts are embedded once.
# trainshed run search/text data.source=FILE data.target=COLUMN register.name=NAME
search:
  recipe: train/text
  space:
    train.c: [0.3, 1.5]
    train.word_weight: [0, 0.6]

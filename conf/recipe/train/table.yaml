# @package _global_
# Classification or regression on your own table, with gradient-boosted trees.
# trainshed run train/table data.source=FILE data.target=COLUMN register.name=NAME
defaults:
  - /model: trees
  - _self_
data:
  problem: trainshed.tables
register: {policy: not_worse, refit: auto}

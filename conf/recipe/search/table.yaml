# @package _global_
# Hyperparameter search over the size of the trees in train/table.
# trainshed run search/table data.source=FILE data.target=COLUMN register.name=NAME
search:
  recipe: train/table
  space:
    model.num_leaves: [7, 31, 127]
    model.min_data_in_leaf: [5, 50]

# Hyperparameter search over the depth of the trees in train/churn.
search:
  recipe: train/churn
  space:
    model.depth: [1, 2, 3, 6]

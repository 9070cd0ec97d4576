# Gradient-boosted trees for a table, from LightGBM.
_target_: trainshed.problems.tables.train.fit
_schema_: trainshed.problems.tables.settings.Trees
max_trees: 5000
patience: 100
loss: l2
categorical: []
learning_rate: 0.05
num_leaves: 31
min_data_in_leaf: 10
feature_fraction: 0.7
lambda_l2: 1

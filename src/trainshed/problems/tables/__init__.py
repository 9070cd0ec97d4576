"""Classification and regression on a table, with gradient-boosted trees."""

"""A generator's metric. Its scorer's outputs are the images' flow-matching losses themselves."""

from trainshed.problems.interface import Metric

METRICS = {"loss": Metric(lambda targets, losses: losses, greater_is_better=False)}

"""Holds a valid config against this machine, before a server starts or any data is fetched."""

from trainshed.benchmarking.points import list_points
from trainshed.config.schema import Config
from trainshed.engines.planning import refuse_early
from trainshed.sources.identity import check_paths_exist


def check_against_machine(config: Config) -> None:
    check_paths_exist(config.data)
    if config.benchmark:
        for point in list_points(config.strategy, config.benchmark):
            refuse_early(point.strategy, None)
    else:
        for batch_size in {
            each.train.batch_size for each in (config.search.checked if config.search else [config])
        }:
            refuse_early(config.strategy, batch_size)

"""Holds a valid config against this machine, before a server starts or any data is fetched."""

from trainshed.benchmarking.points import list_points
from trainshed.cluster.torchrun import launch
from trainshed.config.schema import Config
from trainshed.engines.parallel_planning import refuse_too_few_gpus
from trainshed.engines.planning import refuse_early
from trainshed.errors import InputError
from trainshed.sources.identity import check_paths_exist
from trainshed.tracking.hub import check_token


def check_against_machine(config: Config) -> None:
    check_paths_exist(config.data)
    launched = launch()
    if config.finetune:
        parallel = config.finetune.parallel
        refuse_too_few_gpus(parallel, launched.processes_here if launched else parallel.processes)
        check_token(config.finetune.hub)
    elif launched:
        raise InputError("torchrun is for the finetune recipes. The others span hosts with strategy.hosts.")
    elif config.benchmark:
        for point in list_points(config.strategy, config.benchmark):
            refuse_early(point.strategy, None)
    else:
        for batch_size in {
            each.train.batch_size for each in (config.search.checked if config.search else [config])
        }:
            refuse_early(config.strategy, batch_size)

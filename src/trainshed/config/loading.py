"""The package's entry points: load a recipe's typed config, and check it against this machine."""

from collections.abc import Sequence
from pathlib import Path

from trainshed.benchmark.points import list_points
from trainshed.config.composition import compose
from trainshed.config.folders import ConfigFolders
from trainshed.config.schema import Config, typed_config
from trainshed.config.search import Search, SearchConfig
from trainshed.credentials import hiding_credentials
from trainshed.data.sources.fetch import check_paths_exist
from trainshed.engines.planning import check_gpu_count_early, check_strategy_early
from trainshed.errors import InputError
from trainshed.tracking.hub import check_token
from trainshed.workers.torchrun import current_launch


@hiding_credentials()
def load_config(
    recipe: str, overrides: Sequence[str] | None = None, config_dir: str | Path | None = None
) -> Config:
    """Compose and validate a recipe with its overrides. Raises `InputError` for any mistake in them."""
    folders = ConfigFolders.from_config_dir(config_dir)
    if isinstance(overrides, str):
        raise InputError(f"Overrides come as a list, such as [{overrides!r}].")
    typed = overrides or []
    if recipe.startswith("search/"):
        return Search(recipe, typed, folders).as_config()
    return typed_config(recipe, compose(recipe, typed, folders), folders, typed)


def check_against_machine(config: Config) -> None:
    """Refuse what cannot run here, such as missing paths or too few GPUs, before any work begins."""
    check_paths_exist(config.data)
    launched = current_launch()
    if config.finetune:
        parallel = config.finetune.parallel
        check_gpu_count_early(parallel, launched.processes_here if launched else parallel.processes)
        check_token(config.finetune.hub)
    elif launched:
        raise InputError("torchrun is for the finetune recipes. The others span hosts with strategy.hosts.")
    elif config.benchmark:
        for point in list_points(config.strategy, config.benchmark):
            check_strategy_early(point.strategy, None)
    else:
        trials = config.search.checked if isinstance(config, SearchConfig) else [config]
        for batch_size in {each.train.batch_size for each in trials}:
            check_strategy_early(config.strategy, batch_size)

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
from trainshed.workers.strategies import ParallelSettings, StrategySettings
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
    launched, parallelism = current_launch(), config.parallelism()
    if config.hub:
        check_token(config.hub)
    if isinstance(parallelism, ParallelSettings) and not (
        launched and (config.benchmark or isinstance(config, SearchConfig))
    ):
        check_gpu_count_early(parallelism, launched.processes_here if launched else parallelism.processes)
    elif launched:
        raise InputError("torchrun is for training a PyTorch model. Keras spans hosts with strategy.hosts.")
    elif parallelism and config.benchmark:
        for point in list_points(parallelism, config.benchmark):
            assert isinstance(point.strategy, StrategySettings)
            check_strategy_early(point.strategy, None)
    elif parallelism:
        trials = config.search.checked if isinstance(config, SearchConfig) else [config]
        for batch_size in {each.train.batch_size for each in trials}:
            check_strategy_early(config.strategy, batch_size)

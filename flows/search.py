from trainshed.config.loading import load_config
from trainshed.config.schema import Config
from trainshed.flows.definition import recipe_flow
from trainshed.summary import Summary
from trainshed.tasks.context import context
from trainshed.tasks.download import download
from trainshed.tasks.evaluate import evaluate
from trainshed.tasks.pinning import consulted_by
from trainshed.tasks.rank import rank
from trainshed.tasks.register import register
from trainshed.tasks.tracked_run import tracked_run
from trainshed.tasks.trials import Trials


def search_steps(config: Config) -> None:
    """Apart from the flow, so that `--dry-run` goes the same way with no server."""
    assert config.search
    consulted = consulted_by(config.evaluate, config.data)
    source = download(config.data)
    trials = Trials(config.search, source)
    devices = context(config.strategy, None, config.train.precision)
    trials.train_all(devices)
    rank(trials.standings())
    model, dataset = trials.winner()
    scores = evaluate(model, dataset, devices, config.evaluate, consulted)
    register(model, scores, dataset, source, devices, config.data, config.register)


@recipe_flow("search")
def search_flow(
    recipe: str, overrides: list[str] | None = None, refresh: bool = False, config_dir: str | None = None
) -> Summary:
    """Train a model at each point of a space, and score and register the best on validation data.

    Args:
        recipe: The recipe's name, without `search/`.
        overrides: Settings to change, and axes in Hydra's sweep syntax, such as `["train.lr=1e-3,3e-3"]`.
        refresh: Run every task again, and discard checkpoints.
        config_dir: A folder of your own recipes and config groups.
    """
    config = load_config(f"search/{recipe}", overrides, config_dir)
    with tracked_run(config, refresh) as summary:
        search_steps(config)
    return summary

from trainshed.config.loading import load_config
from trainshed.config.schema import Config
from trainshed.flows.definition import recipe_flow
from trainshed.summary import Summary
from trainshed.tasks.context import context
from trainshed.tasks.download import download
from trainshed.tasks.embed import training_rows
from trainshed.tasks.evaluate import evaluate
from trainshed.tasks.pinning import consulted_by, with_pinned_start
from trainshed.tasks.prepare import prepare
from trainshed.tasks.register import register
from trainshed.tasks.tracked_run import tracked_run
from trainshed.tasks.train import train


def train_steps(config: Config) -> None:
    """Apart from the flow, so that `--dry-run` goes the same way with no server."""
    start, consulted = with_pinned_start(config.model), consulted_by(config.evaluate, config.data)
    source = download(config.data)
    dataset = prepare(source, config.data)
    devices = context(config.strategy, config.train.batch_size, config.train.precision)
    model = train(training_rows(dataset, devices, start), devices, start, config.train, config.seed)
    scores = evaluate(model, dataset, devices, config.evaluate, consulted)
    register(model, scores, dataset, source, devices, config.data, config.register)


@recipe_flow("train")
def train_flow(
    recipe: str, overrides: list[str] | None = None, refresh: bool = False, config_dir: str | None = None
) -> Summary:
    """Train a model, score it, and register it.

    Args:
        recipe: The recipe's name, without `train/`.
        overrides: Settings to change, such as `["train.epochs=1"]`.
        refresh: Run every task again, and discard checkpoints.
        config_dir: A folder of your own recipes and config groups.
    """
    config = load_config(f"train/{recipe}", overrides, config_dir)
    with tracked_run(config, refresh) as summary:
        train_steps(config)
    return summary

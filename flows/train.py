"""The train flow: download, prepare, validate, context, train, evaluate, register."""

from trainshed.config.schema import Config
from trainshed.runtime.resolution import current_champion, resolve_evaluators, resolve_pretrained
from trainshed.tasks.context import context
from trainshed.tasks.download import download
from trainshed.tasks.embed import training_data
from trainshed.tasks.evaluate import evaluate
from trainshed.tasks.prepare import prepare
from trainshed.tasks.register import register
from trainshed.tasks.train import train
from trainshed.tasks.validate import validate


def train_flow(config: Config) -> None:
    """Train a model, score it, and register it."""
    model_settings = resolve_pretrained(config.model)
    evaluators = resolve_evaluators(config.evaluate, config.data)
    source = download(config.data)
    dataset = prepare(source, config.data)
    validate(dataset, current_champion(config.register.name), config.register)
    devices = context(config.strategy, config.train.batch_size, config.train.precision)
    rows = training_data(dataset, devices, model_settings)  # Calls `embed` for a frozen backbone.
    model = train(rows, devices, model_settings, config.train, config.seed)
    scores = evaluate(model, dataset, devices, config.evaluate, evaluators)
    register(model, scores, dataset, source, devices, config.data, config.register)

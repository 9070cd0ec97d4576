"""The train flow: download, prepare, validate, context, train, evaluate, register. It also fine-tunes."""

from trainshed.config.schema import Config
from trainshed.gate.records import Champion
from trainshed.records import Dataset, Devices, Model, Source
from trainshed.runtime.resolution import (
    EvaluatorVersion,
    check_metric,
    current_champion,
    resolve_evaluators,
    resolve_parallelism,
    resolve_pretrained,
    resolve_warm_start,
)
from trainshed.settings import ModelSettings
from trainshed.tasks.after_promotion import announce_champion
from trainshed.tasks.check_data import check_data
from trainshed.tasks.context import context
from trainshed.tasks.download import download
from trainshed.tasks.embed import training_data
from trainshed.tasks.evaluate import evaluate
from trainshed.tasks.prepare import prepare
from trainshed.tasks.publish import publish
from trainshed.tasks.refit import join, promote_refit, refit, wants_refit
from trainshed.tasks.register import register
from trainshed.tasks.train import train
from trainshed.tasks.validate import validate


def train_flow(config: Config) -> None:
    """Train or fine-tune a model, score it, and register it."""
    problem, data = config.problem, config.data
    model_settings = resolve_pretrained(config.model, data)
    evaluators = resolve_evaluators(config.evaluate, data)
    parallelism = resolve_parallelism(config, model_settings)
    source = download(data)
    dataset = prepare(problem, source, data, model_settings.pretrained if data.uses_checkpoint else None)
    check_metric(config, dataset)
    validate(dataset, champion := current_champion(config.register.name), config.register)
    if config.hooks.check_data:
        check_data(config.hooks.check_data, problem, dataset)
    devices = context(parallelism, config.train.batch_size, config.train.precision)
    rows = training_data(dataset, devices, model_settings)  # Calls `embed` for a frozen backbone.
    start = resolve_warm_start(config, champion, rows)
    model = train(rows, devices, model_settings, config.train, config.seed, start)
    release(config, model_settings, model, dataset, source, devices, evaluators, champion)


def release(
    config: Config,
    settings: ModelSettings,
    model: Model,
    dataset: Dataset,
    source: Source,
    devices: Devices,
    evaluators: dict[str, EvaluatorVersion],
    champion: Champion,
) -> None:
    """Score a trained model on the test split, put it through the gate, and pass the news on."""
    problem, data = config.problem, config.data
    scores = evaluate(problem, model, dataset, source, devices, data, config.evaluate, evaluators)
    registration = register(problem, model, scores, dataset, source, devices, data, config.register)
    if config.register.refit and wants_refit(registration, dataset):
        everything = training_data(join(dataset), devices, settings)
        refitted = refit(everything, devices, settings, config.train, config.seed, model)
        registration = promote_refit(problem, refitted, scores, dataset, registration)
    if config.hooks.after_promotion:
        announce_champion(config.hooks.after_promotion, problem, registration, champion)
    if config.hub and config.hub.repo:
        publish(problem, model, scores, dataset, registration, config.hub)

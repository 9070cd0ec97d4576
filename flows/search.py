"""The search flow: a hyperparameter search, whose best trial is evaluated and registered."""

from trainshed.config.search import SearchConfig
from trainshed.flows.trials import Trials
from trainshed.runtime.resolution import current_champion, resolve_evaluators
from trainshed.tasks.context import context
from trainshed.tasks.download import download
from trainshed.tasks.evaluate import evaluate
from trainshed.tasks.rank import rank
from trainshed.tasks.register import register
from trainshed.tasks.validate import validate


def search_flow(config: SearchConfig) -> None:
    """Search for hyperparameters, and score and register the trial that is best on validation data."""
    evaluators = resolve_evaluators(config.evaluate, config.data)
    source = download(config.data)
    trials = Trials(config.search, source)
    devices = context(config.strategy, None, config.train.precision)
    trials.train_all(devices)
    rank(trials.standings())
    model, dataset = trials.winner()
    validate(dataset, current_champion(config.register.name), config.register)
    scores = evaluate(model, dataset, devices, config.evaluate, evaluators)
    register(model, scores, dataset, source, devices, config.data, config.register)

"""The search flow: a hyperparameter search, whose best trial is evaluated and registered."""

from trainshed.config.search import SearchConfig
from trainshed.flows.train import release
from trainshed.flows.trials import Trials
from trainshed.runtime.resolution import check_metric, current_champion, resolve_evaluators
from trainshed.tasks.check_data import check_data
from trainshed.tasks.download import download
from trainshed.tasks.rank import rank
from trainshed.tasks.validate import validate


def search_flow(config: SearchConfig) -> None:
    """Search for hyperparameters, and score and register the trial that is best on validation data."""
    evaluators = resolve_evaluators(config.evaluate, config.data)
    source = download(config.data)
    trials = Trials(config.search, source, current_champion(config.register.name))  # Calls `prepare`.
    check_metric(config, trials.first_dataset)
    if config.hooks.check_data:
        check_data(config.hooks.check_data, config.problem, trials.first_dataset)
    trials.train_all()  # Calls `context`, and then `train` and `score` for each trial.
    rank(trials.standings())
    best, settings, model, dataset, devices = trials.winner()
    validate(dataset, champion := current_champion(config.register.name), config.register)
    release(best, settings, model, dataset, source, devices, evaluators, champion)

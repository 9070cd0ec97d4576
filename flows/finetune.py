"""The finetune flow: like train, but from a pretrained PyTorch model, and with a push to the Hub."""

from trainshed.config.schema import Config
from trainshed.engines.planning import resolve_stages
from trainshed.runtime.resolution import current_champion, resolve_evaluators, resolve_finetuned
from trainshed.tasks.context import context
from trainshed.tasks.download import download
from trainshed.tasks.evaluate import evaluate
from trainshed.tasks.prepare import prepare
from trainshed.tasks.publish import publish
from trainshed.tasks.register import register
from trainshed.tasks.train import train
from trainshed.tasks.validate import validate


def finetune_flow(config: Config) -> None:
    """Fine-tune a pretrained model, score it, and register it."""
    assert config.finetune
    model_settings = resolve_finetuned(config.model)
    evaluators = resolve_evaluators(config.evaluate, config.data)
    parallel = resolve_stages(config.finetune.parallel, model_settings.pretrained)
    source = download(config.data)
    dataset = prepare(source, config.data, model_settings.pretrained)
    validate(dataset, current_champion(config.register.name), config.register)
    devices = context(parallel, config.train.batch_size, config.train.precision)
    model = train(dataset, devices, model_settings, config.train, config.seed)
    scores = evaluate(model, dataset, devices, config.evaluate, evaluators)
    registration = register(model, scores, dataset, source, devices, config.data, config.register)
    if config.finetune.hub.repo:
        publish(model, scores, dataset, registration, config.finetune.hub)

"""Settles which checkpoint a run starts from, before the tasks that are keyed by it."""

from trainshed.engines.settings import ModelSettings
from trainshed.sources.pretrained import pin


def pinned(model: ModelSettings) -> ModelSettings:
    """Not a task: what a name stands for may change at any time, so it is asked on every run."""
    options = dict(model.options)
    pretrained = pin(str(options.pop("pretrained")))
    return model.model_copy(update={"options": options, "pretrained": pretrained})


def with_pinned_backbone(model: ModelSettings) -> ModelSettings:
    """Any other Keras model's option `pretrained` is its own affair, and is passed on as it is."""
    if model.backbone is None:
        return model
    pretrained = pin(model.backbone.pretrained)
    model.backbone.check(pretrained)
    return model.model_copy(update={"pretrained": pretrained})

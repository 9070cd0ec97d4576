"""The settings of text classification. Checking them loads no framework."""

from typing import Literal

from pydantic import Field, PositiveFloat, PositiveInt

from trainshed.engines.settings import TrainSettings
from trainshed.problems.defaults import settings
from trainshed.settings import Backbone, ModelSettings

TASK = "classification"
PURPOSE = "classifies text", "train/text"
EXAMPLE_SIZE = "model.max_tokens"
TUNING = {"HF_HUB_DISABLE_PROGRESS_BARS": "1"}
OF_THE_FROZEN_HEAD = {"c", "word_weight"}
OF_ANY_TASK = {"checkpoint_seconds", "retries", "precision"}


class Data(settings.Data):
    column_roles = ("text", "split")

    task: Literal["classification"] = "classification"


class Train(TrainSettings):
    """The loop's settings are for fine-tuning, and the last two for the head on a frozen encoder."""

    epochs: int = Field(3, ge=0)
    batch_size: PositiveInt = 32
    lr: PositiveFloat = 5e-5
    schedule: Literal["constant", "cosine", "linear"] = "linear"
    patience: PositiveInt | None = None
    checkpoint_seconds: float = Field(300, ge=0)
    max_grad_norm: PositiveFloat | None = 1.0
    c: PositiveFloat | None = None  # The inverse of the regularisation. None chooses on validation data.
    word_weight: float = Field(0.6, ge=0)  # Of the word counts, beside the encoder's 1.

    def ignored_settings(self, model: ModelSettings) -> list[str]:
        given = self.model_fields_set - OF_ANY_TASK
        unread = sorted(given - OF_THE_FROZEN_HEAD if model.is_frozen else given & OF_THE_FROZEN_HEAD)
        other = str(not model.is_frozen).lower()
        return [f"train.{name} is read only with model.frozen={other}." for name in unread]


class TextEncoder(Backbone):
    max_tokens: int = Field(ge=8)

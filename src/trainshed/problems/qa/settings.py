"""The settings of question answering, and of its encoder. Checking them loads no framework."""

from typing import Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from trainshed.data.settings import DataSettings
from trainshed.engines.settings import TrainSettings
from trainshed.problems.interface import EvaluateSettings
from trainshed.serving.passages import MAX_PASSAGE_CHARS
from trainshed.settings import Settings

PURPOSE = "answers questions", "finetune/squad"
EXAMPLE_SIZE = "data.window"
TUNING = {"HF_HUB_DISABLE_PROGRESS_BARS": "1"}
ROLES = ("question", "context", "answer", "answer_start", "id", "title", "split")


class Data(DataSettings):
    column_roles = ROLES
    uses_checkpoint = True
    layout_reader = "trainshed.problems.qa.questions:gather_questions"

    test_share: float = Field(0.2, gt=0, le=1)  # 1 is for scoring a checkpoint as it is.
    window: int = Field(384, ge=16)
    stride: int = Field(128, ge=0)  # The tokens that one window shares with the next.
    max_passage_chars: PositiveInt = MAX_PASSAGE_CHARS  # It limits questions too.

    @model_validator(mode="after")
    def _windows_advance(self) -> Self:
        if self.stride > self.window // 2:
            raise ValueError(
                f"data.stride={self.stride} is the overlap of windows, and can be at most half of "
                f"data.window={self.window}. Set data.stride={self.window // 3}"
            )
        return self


class Train(TrainSettings):
    """The defaults are those for fine-tuning a transformer."""

    epochs: int = Field(2, ge=0)
    batch_size: PositiveInt = 12
    lr: PositiveFloat = 3e-5
    schedule: Literal["constant", "cosine", "linear"] = "linear"
    patience: PositiveInt | None = None
    checkpoint_seconds: float = Field(600, ge=0)  # BERT-Large's is 4 GB.
    max_grad_norm: PositiveFloat | None = 1.0


class Evaluate(EvaluateSettings):
    max_answer_tokens: PositiveInt = 30
    no_answer_threshold: float | None = None  # None chooses one on the validation split.


class Encoder(Settings):
    pretrained: str = Field(min_length=1)
    dropout: float | None = Field(ge=0, lt=1)

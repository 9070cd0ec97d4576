"""Loads a Hugging Face encoder and its tokenizer."""

from typing import Any

import torch
from transformers import AutoConfig, AutoModelForQuestionAnswering
from transformers.models.auto.modeling_auto import (
    MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
    MODEL_FOR_MASKED_LM_MAPPING_NAMES,
    MODEL_FOR_QUESTION_ANSWERING_MAPPING_NAMES,
)

from trainshed.engines.torch.pretrained import LOCAL, fast_tokenizer, loading
from trainshed.errors import InputError, list_some
from trainshed.events import warn
from trainshed.records import Pretrained


def encoder(pretrained: Pretrained, dropout: float | None) -> Any:
    """Load the encoder for question answering. A checkpoint with no span head gets a new one."""
    config = _load_config(pretrained)
    if dropout is not None:
        rates = (name for name, value in config.to_dict().items() if type(value) in (int, float))
        config.update({name: dropout for name in rates if "dropout" in name})
    with loading(pretrained, "weights"):
        model, loaded = AutoModelForQuestionAnswering.from_pretrained(
            pretrained.folder, config=config, dtype=torch.float32, output_loading_info=True, **LOCAL
        )
    if new := sorted(name for name in loaded["missing_keys"] if name.startswith(model.base_model_prefix)):
        warn(f"{pretrained} lacks {len(new)} weight(s), which start at random: {list_some(new)}.")
    return model


def load_tokenizer(pretrained: Pretrained, window: int) -> Any:
    """Load the checkpoint's tokenizer, and check that it and the model suit windows of this size."""
    config = _load_config(pretrained)
    tokenizer = fast_tokenizer(pretrained)
    decoders = MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.keys() - MODEL_FOR_MASKED_LM_MAPPING_NAMES.keys()
    if config.model_type in decoders:
        warn(f"{pretrained} was made to write text. An encoder, such as BERT, finds answers better.")
    max_tokens = min(tokenizer.model_max_length, getattr(config, "max_position_embeddings", None) or window)
    if 0 < max_tokens < window:
        raise InputError(
            f"data.window={window} is more than the {max_tokens} tokens that {pretrained} reads."
        )
    return tokenizer


def _load_config(pretrained: Pretrained) -> Any:
    with loading(pretrained, "config.json"):
        config = AutoConfig.from_pretrained(pretrained.folder, num_labels=2, **LOCAL)
    if config.model_type not in MODEL_FOR_QUESTION_ANSWERING_MAPPING_NAMES or config.is_encoder_decoder:
        raise InputError(
            f"{pretrained} is a {config.model_type} model. "
            "Give an encoder that AutoModelForQuestionAnswering loads, such as BERT or RoBERTa."
        )
    return config

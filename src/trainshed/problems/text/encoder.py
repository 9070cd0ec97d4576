"""Loads a Hugging Face encoder, and checks that it suits the texts."""

import re
from collections.abc import Sequence
from typing import Any

import torch
from transformers import AutoModel

from trainshed.engines.building import build_model
from trainshed.engines.torch.pretrained import LOCAL, fast_tokenizer, loading
from trainshed.errors import InputError, list_some
from trainshed.events import Metrics, emit, warn
from trainshed.problems.text.settings import TextEncoder
from trainshed.records import Pretrained
from trainshed.serving.text import MAX_CHARS_PER_TOKEN, Encoder
from trainshed.serving.torch_encoders import MeanPooling
from trainshed.settings import ModelSettings

MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
CHUNK_TEXTS = 1024
SAMPLE_TEXTS, SAMPLE_CHARS = 500, 2000
MAX_UNKNOWN_TOKENS, MAX_TOKENS_PER_LETTER = 0.05, 1.2
# A tokenizer cuts the words of a foreign language into many pieces, and short ones. Jargon has long ones.
MAX_TOKENS_PER_WORD, MIN_LETTERS_PER_TOKEN = 1.5, 3.2
MULTILINGUAL_VOCABULARY = 100_000  # One so large cuts some languages as finely, and knows them still.
UNSPACED_SCRIPTS = re.compile("[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]")


def encoder(pretrained: Pretrained) -> Any:
    with loading(pretrained, "weights"):
        network, loaded = AutoModel.from_pretrained(
            pretrained.folder, dtype=torch.float32, output_loading_info=True, **LOCAL
        )
    if network.config.is_encoder_decoder or network.main_input_name != "input_ids":
        raise InputError(
            f"{pretrained} is a {network.config.model_type} model. Give a text encoder, such as BERT."
        )
    if lacking := sorted(name for name in loaded["missing_keys"] if "pooler" not in name):
        raise InputError(f"{pretrained} lacks {len(lacking)} weight(s): {list_some(lacking)}.")
    for name, weight in network.named_parameters():
        weight.requires_grad_("pooler" not in name)  # The mean of the tokens takes its place.
    return network


def load_encoder(model: ModelSettings) -> tuple[Encoder, Any]:
    """Return the encoder, in evaluation mode on the CPU, and transformers' own tokenizer."""
    assert model.pretrained and isinstance(model.backbone, TextEncoder)
    network: Any = build_model(model, torch.nn.Module, pretrained=model.pretrained)
    tokenizer = fast_tokenizer(model.pretrained)
    positions = getattr(network.config, "max_position_embeddings", 0) or tokenizer.model_max_length
    max_tokens = min(model.backbone.max_tokens, tokenizer.model_max_length, positions)
    width, pad_id = network.config.hidden_size, getattr(network.config, "pad_token_id", None)
    return Encoder(
        MeanPooling(network).eval(), tokenizer.backend_tokenizer, max_tokens, width, pad_id
    ), tokenizer


def check_texts(texts: Sequence[str], reader: Encoder, tokenizer: Any, pretrained: Pretrained) -> None:
    """Say how many texts are cut, and warn if they are in a language that the encoder does not know."""
    cut = 0
    for start in range(0, len(texts), CHUNK_TEXTS):
        chunk = texts[start : start + CHUNK_TEXTS]
        for text, tokens in zip(chunk, reader.tokenize(chunk), strict=True):
            cut += bool(tokens.overflowing) or len(text) > reader.max_tokens * MAX_CHARS_PER_TOKEN
    emit(Metrics({"cut_texts": cut}))
    if cut:
        warn(
            f"{cut:,} of {len(texts):,} texts are cut: the encoder reads their first {reader.max_tokens} "
            "tokens. model.max_tokens sets that, up to the encoder's own limit."
        )
    if is_foreign([text[:SAMPLE_CHARS] for text in texts[:: len(texts) // SAMPLE_TEXTS + 1]], tokenizer):
        warn(
            f"{pretrained} does not seem to know the language of these texts, since it cuts their words into "
            f"fragments. Try model.pretrained={MULTILINGUAL}."
        )


def is_foreign(texts: Sequence[str], tokenizer: Any) -> bool:
    words = [word for text in texts for word in re.findall(r"[^\W\d_]+", text)]
    if not words:
        return False
    pieces = tokenizer([f" {word}" for word in words], add_special_tokens=False)["input_ids"]
    tokens, letters = sum(map(len, pieces)), sum(map(len, words))
    unknown = sum(each.count(tokenizer.unk_token_id) for each in pieces)
    if unknown > MAX_UNKNOWN_TOKENS * tokens or tokens > MAX_TOKENS_PER_LETTER * letters:
        return True
    has_words = len(UNSPACED_SCRIPTS.findall("".join(words))) < letters / 10
    is_fragmented = tokens > MAX_TOKENS_PER_WORD * len(words) and letters < MIN_LETTERS_PER_TOKEN * tokens
    return has_words and is_fragmented and len(tokenizer) < MULTILINGUAL_VOCABULARY

"""Loads the parts of a Hugging Face checkpoint that has been fetched, and runs none of its code."""

import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from transformers import AutoTokenizer

from trainshed.errors import InputError
from trainshed.records import Pretrained

LOCAL: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}


def fast_tokenizer(pretrained: Pretrained) -> Any:
    with loading(pretrained, "tokenizer"):
        tokenizer = AutoTokenizer.from_pretrained(pretrained.folder, **LOCAL)
    if not tokenizer.is_fast:
        raise InputError(
            f"{pretrained} has no fast tokenizer, which is the kind that a model is served with."
        )
    # Given no files, transformers makes a tokenizer that knows the special tokens alone.
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise InputError(f"{pretrained} has no tokenizer. Add it with the tokenizer's save_pretrained.")
    return tokenizer


@contextmanager
def loading(pretrained: Pretrained, part: str) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:  # Each library under transformers raises its own kinds.
        raise InputError(
            f"{pretrained}: its {part} cannot be loaded. {textwrap.shorten(str(error), 300)}"
        ) from error

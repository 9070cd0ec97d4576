"""Cuts passages into overlapping windows of tokens, each with its whole question."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer, normalizers

Numbers = NDArray[np.integer[Any]]


@dataclass(frozen=True)
class Windows:
    """All windows end to end, with no padding. A question has one or more, next to each other."""

    ids: Numbers
    types: Numbers
    offsets: Numbers  # Each token's first and last-plus-one character in the passage. Equal for other tokens.
    lengths: Numbers  # By window.
    counts: Numbers  # Of windows, by question.

    @property
    def begins(self) -> Numbers:
        """Each window's first token."""
        return np.cumsum(self.lengths) - self.lengths

    @property
    def firsts(self) -> Numbers:
        """Each question's first window."""
        return np.cumsum(self.counts) - self.counts

    @property
    def in_passage(self) -> NDArray[np.bool_]:
        return self.offsets[:, 1] > self.offsets[:, 0]


class Cutter:
    def __init__(self, tokenizer: Tokenizer, window: int, stride: int) -> None:
        self.tokenizer = Tokenizer.from_str(tokenizer.to_str())
        self.tokenizer.no_truncation()
        self.tokenizer.no_padding()
        self.tokenizer.encode_special_tokens = True  # A "[SEP]" in a passage is text.
        # An accent that is saved apart from its letter would be a token of its own. Offsets hold.
        own = [self.tokenizer.normalizer] if self.tokenizer.normalizer else []
        self.tokenizer.normalizer = normalizers.Sequence([normalizers.NFC(), *own])
        self.stride = stride
        # One pair shows where this tokenizer puts its special tokens.
        pair = self.tokenizer.encode("a", "a")
        question, passage = (np.flatnonzero(np.array(pair.sequence_ids) == part) for part in (0, 1))
        self.head, self.tail = pair.ids[: question[0]], pair.ids[passage[-1] + 1 :]
        self.middle = pair.ids[question[-1] + 1 : passage[0]]
        self.type_ids = pair.type_ids[question[0]], pair.type_ids[passage[0]]
        self.room = window - len(self.head + self.middle + self.tail)
        self.longest_question = self.room // 2

    def encode(self, texts: Sequence[str]) -> list[Any]:
        # Half of a surrogate pair, which JSON allows, becomes one "?", so offsets hold.
        valid = [text.encode(errors="replace").decode() for text in texts]
        return list(self.tokenizer.encode_batch(valid, add_special_tokens=False))

    def cut(self, questions: Sequence[str], contexts: Sequence[str]) -> Windows:
        distinct = list(dict.fromkeys(contexts))
        passages = {
            context: np.column_stack([each.ids, np.reshape(each.offsets, (-1, 2))]).astype(np.int32)
            for context, each in zip(distinct, self.encode(distinct), strict=True)
        }
        tail = _outside_passage(self.tail)
        pieces, parts, counts = [_outside_passage([])], [], []
        for question, context in zip(
            self.encode([text.strip() for text in questions]), contexts, strict=True
        ):
            asked = question.ids[: self.longest_question]
            head, passage = _outside_passage(self.head + asked + self.middle), passages[context]
            room = self.room - len(asked)
            overlap = min(self.stride, room * 3 // 4)
            begins = range(0, max(len(passage) - overlap, 1), room - overlap)
            for begin in begins:
                piece = passage[begin : begin + room]
                pieces += [head, piece, tail]
                parts += [len(head), len(piece) + len(tail)]
            counts.append(len(begins))
        tokens, sizes = np.concatenate(pieces), np.array(parts, np.int64)
        return Windows(
            ids=tokens[:, 0],
            types=np.repeat(np.resize(np.array(self.type_ids, np.int8), len(sizes)), sizes),
            offsets=tokens[:, 1:],
            lengths=sizes[::2] + sizes[1::2],
            counts=np.array(counts, np.int64),
        )


def _outside_passage(ids: list[int]) -> Numbers:
    tokens = np.zeros((len(ids), 3), np.int32)
    tokens[:, 0] = ids
    return tokens

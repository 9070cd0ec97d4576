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
    offsets: Numbers  # Each token's start and end in the passage's characters. Equal outside the passage.
    lengths: Numbers  # The number of tokens in each window.
    counts: Numbers  # The number of windows of each question.

    @property
    def first_tokens(self) -> Numbers:
        """The index of each window's first token."""
        return np.cumsum(self.lengths) - self.lengths

    @property
    def first_windows(self) -> Numbers:
        """The index of each question's first window."""
        return np.cumsum(self.counts) - self.counts

    @property
    def in_passage(self) -> NDArray[np.bool_]:
        return self.offsets[:, 1] > self.offsets[:, 0]


class Windower:
    """Tokenises questions and passages into windows of `window` tokens that overlap by `stride`."""

    def __init__(self, tokenizer: Tokenizer, window: int, stride: int) -> None:
        self.tokenizer = Tokenizer.from_str(tokenizer.to_str())
        self.tokenizer.no_truncation()
        self.tokenizer.no_padding()
        self.tokenizer.encode_special_tokens = True  # A "[SEP]" in a passage is text.
        # An accent that is saved apart from its letter would be a token of its own. Offsets stay valid.
        normalizer = [self.tokenizer.normalizer] if self.tokenizer.normalizer else []
        self.tokenizer.normalizer = normalizers.Sequence([normalizers.NFC(), *normalizer])
        self.stride = stride
        # One pair shows where this tokenizer puts its special tokens.
        pair = self.tokenizer.encode("a", "a")
        question, passage = (np.flatnonzero(np.array(pair.sequence_ids) == part) for part in (0, 1))
        self.head, self.tail = pair.ids[: question[0]], pair.ids[passage[-1] + 1 :]
        self.middle = pair.ids[question[-1] + 1 : passage[0]]
        self.type_ids = pair.type_ids[question[0]], pair.type_ids[passage[0]]
        self.room = window - len(self.head + self.middle + self.tail)
        self.max_question_tokens = self.room // 2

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
        pieces, segment_sizes, counts = [_outside_passage([])], [], []
        for question, context in zip(
            self.encode([text.strip() for text in questions]), contexts, strict=True
        ):
            question_ids = question.ids[: self.max_question_tokens]
            head, passage = _outside_passage(self.head + question_ids + self.middle), passages[context]
            room = self.room - len(question_ids)
            overlap = min(self.stride, room * 3 // 4)
            starts = range(0, max(len(passage) - overlap, 1), room - overlap)
            for start in starts:
                piece = passage[start : start + room]
                pieces += [head, piece, tail]
                segment_sizes += [len(head), len(piece) + len(tail)]
            counts.append(len(starts))
        tokens, sizes = np.concatenate(pieces), np.array(segment_sizes, np.int64)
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

"""The usual way to decode answers: in each window, try the 20 best starts with the 20 best ends."""

from typing import Any

import numpy as np

Window = tuple[Any, Any, list[list[int] | None]]  # Start logits, end logits, and offsets in the passage.


def best_answer(windows: list[Window], context: str, longest: int = 30) -> str:
    best, answer = -np.inf, ""
    for start_logits, end_logits, offsets in windows:
        ends = np.argsort(end_logits)[:-21:-1].tolist()
        for start in np.argsort(start_logits)[:-21:-1].tolist():
            for end in ends:
                first, last = offsets[start], offsets[end]
                if first is None or last is None or not 0 <= end - start < longest:
                    continue
                if (score := start_logits[start] + end_logits[end]) > best:
                    best, answer = score, context[first[0] : last[1]]
    return answer

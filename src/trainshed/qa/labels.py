"""Turns an answer's characters into the tokens that a window should point at."""

import numpy as np

from trainshed.qa.questions import Question
from trainshed.qa.standalone.windows import Numbers, Windows


def label_windows(windows: Windows, questions: list[Question]) -> Numbers:
    """Each window's first and last token of the answer, or its own first token if it lacks any part."""
    labels = np.zeros((len(windows.lengths), 2), np.int64)
    begins, in_passage = windows.begins, windows.in_passage
    for question, first, count in zip(questions, windows.firsts, windows.counts, strict=True):
        if not question.answers:
            continue
        answer = question.answers[0]
        assert answer.start is not None, "answers are located first"
        covered = {}
        for window in range(first, first + count):
            own = slice(begins[window], begins[window] + windows.lengths[window])
            starts, ends = windows.offsets[own].T
            touches = in_passage[own] & (ends > answer.start) & (starts < answer.start + len(answer.text))
            if len(tokens := np.flatnonzero(touches)):
                covered[window] = tokens[0], tokens[-1], starts[tokens[0]], ends[tokens[-1]]
        found = list(covered.values())
        for window, (start, end, *characters) in covered.items():
            if characters == [found[0][2], found[-1][3]]:
                labels[window] = start, end
    return labels

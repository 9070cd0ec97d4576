import itertools

import numpy as np
import pytest

from trainshed.problems.qa.metrics import best_threshold, score_answers
from trainshed.serving.windows import Windows

ASKING = 3  # Tokens before the passage. One more follows it.


def windows_of(pieces, counts):
    """Each piece is a range of the passage's tokens, and token n is its character n."""
    offsets = [[(0, 0)] * ASKING + [(n, n + 1) for n in piece] + [(0, 0)] for piece in pieces]
    flat = np.concatenate(offsets)
    return Windows(flat[:, 0], flat[:, 0], flat, np.array(list(map(len, offsets))), np.array(counts))


@pytest.mark.slow
@pytest.mark.parametrize("longest", [1, 2, 5, 30, 1000])
def test_the_search_finds_what_trying_every_span_finds(longest):
    from trainshed.serving.qa import best_spans  # It loads PyTorch.

    random = np.random.default_rng(longest)
    counts = random.integers(1, 4, 40)
    pieces = [range(first, first + random.integers(1, 45)) for first in random.integers(0, 99, counts.sum())]
    windows = windows_of(pieces, counts)
    logits = random.normal(0, 3, (2, len(windows.ids))).astype(np.float32)
    logits[:, ~windows.in_passage] += 4  # The question's tokens tempt it.
    spans = best_spans(windows, logits, longest)

    for question, first in enumerate(windows.first_windows):
        tried, no_answers = [], []
        for window in range(first, first + counts[question]):
            piece, begin = pieces[window], windows.first_tokens[window]
            starts, ends = logits[:, [begin, *range(begin + ASKING, begin + ASKING + len(piece))]]
            whole = np.exp(starts).sum() * np.exp(ends).sum()
            no_answers.append(starts[0] + ends[0])
            for start, end in itertools.combinations_with_replacement(range(len(piece)), 2):
                if end - start < longest:
                    total = starts[start + 1] + ends[end + 1]
                    tried.append((total, piece[start], piece[end] + 1, np.exp(total) / whole))
        total, start, end, score = max(tried)
        assert (spans.starts[question], spans.ends[question]) == (start, end)
        assert spans.scores[question] == pytest.approx(score, rel=1e-4)
        assert spans.null_odds[question] == pytest.approx(min(no_answers) - total, abs=1e-5)


@pytest.mark.slow
def test_an_answer_is_a_slice_and_is_declined_only_past_a_threshold():
    from trainshed.serving.qa import best_spans  # It loads PyTorch.

    windows = windows_of([range(6), range(0)], [1, 1])
    logits = np.zeros((2, len(windows.ids)), np.float32)
    logits[:, 0], logits[0, ASKING + 1], logits[1, ASKING + 4] = 3, 2, 2
    spans, contexts = best_spans(windows, logits, 30), ["a Éa b", ""]

    def answers(threshold):
        return [(text, start, end) for text, _, start, end in spans.answers(contexts, threshold)]

    assert answers(None) == answers(2.1) == [("Éa", 2, 4), ("", 0, 0)]
    assert spans.answers(contexts, None)[1] == ("", 0, 0, 0)
    assert answers(1.9) == [("", 0, 0)] * 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("context", "answer"),
    [("an unrowed boat", "unrowed"), ("at 1969.", "1969"), ("at 550kg", "550"), ("他住在北京市中心", "京市")],
)
def test_an_answer_is_no_piece_of_a_word_where_words_can_be_told(context, answer):
    from trainshed.serving.qa import best_spans  # It loads PyTorch.

    windows = windows_of([range(4, 6)], [1])
    logits = np.zeros((2, len(windows.ids)), np.float32)
    logits[0, ASKING] = logits[1, ASKING + 1] = 1
    [(text, _, start, end)] = best_spans(windows, logits, 30).answers([context], None)
    assert text == context[start:end] == answer


@pytest.mark.parametrize(
    ("given", "right", "exact_match", "f1"),
    [
        ("The  Eiffel Tower!", ["eiffel tower"], 100, 100),
        ("tower", ["Eiffel Tower", "the tall tower of iron"], 0, 200 / 3),
        ("red red red", ["red blue"], 0, 40),
        ("theatre", ["atre"], 0, 0),
        ("1,000", ["1000"], 100, 100),
        ("«Paris»", ["Paris"], 0, 0),  # Only ASCII punctuation is dropped.
        ("", [], 100, 100),
        ("Paris", [], 0, 0),
        ("", ["Paris", "."], 0, 0),
    ],
)
def test_scores_follow_squads_rules(given, right, exact_match, f1):
    assert score_answers([given], [right])[0] == pytest.approx([exact_match, f1])


@pytest.mark.parametrize(
    ("given", "right", "passage", "exact_match", "f1"),
    [
        ("北京", "北京市", "他住在北京市。", 0, 80),
        ("「北京」。", "北京", "他住在北京市。", 100, 100),
        ("1969年", "1969年7月", "阿波罗于1969年7月登月。", 0, 200 / 3),
        ("维生素", "维生素A", "胡萝卜含有维生素A。", 0, 600 / 7),
        ("タワー", "東京タワー", "東京タワーは高い。", 0, 75),
        ("ข้าว", "กินข้าว", "ฉันกินข้าวแล้ว", 0, 800 / 11),
        ("大元", "大元通制", "The code was called 大元通制 in the time of the Yuan.", 0, 0),
    ],
)
def test_characters_count_where_the_passage_has_no_spaces(given, right, passage, exact_match, f1):
    assert score_answers([given], [[right]], [passage])[0] == pytest.approx([exact_match, f1])


@pytest.mark.parametrize("seed", range(5))
def test_no_threshold_scores_higher_than_the_chosen_one(seed):
    random = np.random.default_rng(seed)
    null_odds = random.integers(-5, 5, 50).astype(np.float32)
    answering, declining = 100 * random.random((2, 50, 2))

    def f1(threshold):
        return np.where(null_odds > threshold, declining[:, 1], answering[:, 1]).sum()

    assert f1(best_threshold(null_odds, answering, declining)) == max(map(f1, np.arange(-6, 6)))

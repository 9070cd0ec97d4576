"""Awkward text, from the file to the answer, with a tokenizer that is made here."""

import json
import subprocess
import sys
import tracemalloc
from unicodedata import normalize

import numpy as np
import pytest
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

from made_questions import write_lines, write_table
from trainshed.cli.predict import predict_in_batches
from trainshed.errors import InputError
from trainshed.events import Note
from trainshed.problems.interface import Request
from trainshed.problems.qa.answers import find_occurrences, locate_answers
from trainshed.problems.qa.predictor import read_inputs
from trainshed.problems.qa.prepared import Answer, PreparedSplit, Question, write_split
from trainshed.problems.qa.questions import read_questions, with_distinct_ids
from trainshed.serving.passages import CHUNK_CHARS, chunk_questions
from trainshed.serving.windows import Windower, Windows

ARTIST, THUMB, FLAGS = "👩\u200d🎨", "👍🏽", "🇩🇪🇫🇷"
WORDS = [
    "no",
    "Ann",
    "café",
    "re\u0301sume\u0301",
    "1,024",
    "北京",
    "ข้าว",
    "किताब",
    "한국",
    ARTIST,
    THUMB,
    '"x";',
]
SPACES = [" ", " ", "  ", "\xa0", "\n", "\t"]

METADATA = {"max_passage_chars": 5_000_000}


def tokenizer(kind):
    """One that drops spaces and accents as BERT's does, and one that reads bytes as RoBERTa's does."""
    if kind == "bytes":
        tokens = ["[CLS]", "[SEP]", *sorted(pre_tokenizers.ByteLevel.alphabet())]
        made = Tokenizer(models.BPE({token: number for number, token in enumerate(tokens)}, []))
        made.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        made.post_processor = processors.RobertaProcessing(("[SEP]", 1), ("[CLS]", 0), add_prefix_space=False)
        return made
    tokens = ["[CLS]", "[SEP]", "[UNK]", "no", "a", "##n", "caf", "##e", "北", "京"]
    made = Tokenizer(models.WordPiece({token: number for number, token in enumerate(tokens)}))
    made.normalizer, made.pre_tokenizer = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
    made.post_processor = processors.BertProcessing(("[SEP]", 1), ("[CLS]", 0))
    return made


def awkward_questions(random, count, words=WORDS):
    questions = []
    for number in range(count):
        size = random.integers(1, 40)
        pieces = [
            kind[random.integers(len(kind))] for _ in range(size) for kind in (SPACES, words)
        ]  # A passage begins with a space.
        at = 2 * random.integers(size) + 1
        answer = Answer(pieces[at], len("".join(pieces[:at])))
        text = " ".join(random.choice(WORDS, random.choice([1, 3, 80])))
        questions.append(Question(str(number), "", text, "".join(pieces), answers=(answer,)))
    return questions


COUNTS = {
    "characters": len,
    "UTF-16": lambda before: len(before.encode("utf-16-le")) // 2,
    "UTF-8": lambda before: len(before.encode()),
    "CRLF": lambda before: len(before) + before.count("\n"),
    "stripped": lambda before: len(before.lstrip()),
    "NFC": lambda before: len(normalize("NFC", before)),
    "NFD": lambda before: len(normalize("NFD", before)),
}


@pytest.mark.parametrize("form", ["lines", "escaped lines", "table"])
@pytest.mark.parametrize("counted", COUNTS)
def test_the_meant_occurrence_is_found_however_the_file_counts(tmp_path, counted, form):
    words = (
        [normalize({"NFC": "NFD", "NFD": "NFC"}[counted], each) for each in WORDS]
        if "NF" in counted
        else WORDS
    )
    right = awkward_questions(np.random.default_rng(len(counted + form)), 25, words)
    header = ["ID", "Question", "Context", "Answer", "Answer Start"]
    rows = [
        [int(each.id), each.text, each.context, answer.text, COUNTS[counted](each.context[: answer.start])]
        for each in right
        for answer in each.answers
    ]
    if form == "table":
        path = write_table(tmp_path / "q.csv", [["Ours"], [], header, *rows], delimiter=";", quoting=1)
    else:
        lines = (
            json.dumps(dict(zip(header, row, strict=True)), ensure_ascii=form != "lines") for row in rows
        )
        (path := tmp_path / "q.jsonl").write_text("\r\n\r\n".join(lines), "utf-8-sig")
    usable, left_out = locate_answers(read_questions(path, path.name))
    assert left_out == []
    assert [(each.id, each.text, each.context, each.answers) for each in usable] == [
        (each.id, each.text, each.context, each.answers) for each in right
    ]


def test_an_offset_that_fits_two_countings_goes_with_the_rest_of_its_file(heard):
    twofold, plain = (
        Question("", "", "Who?", context, answers=(Answer("no", 7),))
        for context in ("😀😀😀 no no", "😀😀😀 no")
    )
    assert locate_answers([twofold])[0][0].answers == (Answer("no", 7),)
    assert locate_answers([twofold, plain])[0][0].answers == (Answer("no", 4),)
    assert heard == [Note("2 answer_start(s) count UTF-16 units, as JavaScript does, and are converted")]


@pytest.mark.parametrize(
    ("typed", "context", "found"),
    [
        ("cafe", "cafe\u0301 or cafe", [("cafe", 9)]),
        ("Vi\u1ec7t", "in Vi\u00ea\u0323t Nam", [("Vi\u00ea\u0323t", 3)]),
        ("\u095b", "\u095b x", [("\u095b", 0)]),
        ("कित", "किताब कित", [("कित", 6)]),
        ("北京", "住在北京市。北京。", [("北京", 2), ("北京", 6)]),
        ("nasa", "他在NASA工作", [("NASA", 2)]),
        ("istanbul", "İstanbul", [("İstanbul", 0)]),
        ("STRASSE", "die Straße", [("Straße", 4)]),
        ("👩", f"{ARTIST} 👩", [("👩", 4)]),
        ("a a", "aa a  a", [("a  a", 3)]),
        ("1969.0", "in 1969.", [("1969", 3)]),
        ("no", "It leaves at noon, by the piano.", []),
        ("art", "Артём's party", []),
        ("कित", "किताब", []),
        ("19", "in 1969", []),
        ("5", "3.5 or 5,000", []),
        ("1,024", "of 1,024, or 2", [("1,024", 3)]),
        ("550", "at 550kg", [("550", 3)]),
        ("Ann", "Ann's", [("Ann", 0)]),
        ("ข้าว", "กินข้าวแล้ว", [("ข้าว", 3)]),
        ("서울", "그는 서울에서 산다", [("서울", 3)]),
        ("nasa", "NASA는 1958년에", [("NASA", 0)]),
        ("1958", "NASA는 1958년에", [("1958", 6)]),
        ("대한", "대한민국의 수도", []),
        ("민국", "대한민국의 수도", []),
    ],
)
def test_an_answer_is_found_as_a_reader_would_find_it(typed, context, found):
    assert find_occurrences(typed, context) == [Answer(*each) for each in found]


def test_an_answer_inside_a_word_is_left_out_unless_its_offset_points_at_it(heard):
    guessed, missed, pointed = (
        Question(name, "", "Is it free?", "At noon.", answers=(Answer("no", start),))
        for name, start in (("guessed", None), ("missed", 0), ("pointed", 3))
    )
    usable, left_out = locate_answers([guessed, missed, pointed])
    assert (usable, [row["id"] for row in left_out]) == ([pointed], ["guessed", "missed"])
    assert heard[0].text.startswith("2 question(s) have an answer that is in their passage only as a part")


def test_a_long_answer_that_nearly_matches_everywhere_is_found():
    context, answer = "a " * 150_000 + "b", "A " * 30_000 + "B"
    assert find_occurrences(answer, context) == [Answer(answer.lower(), 240_000)]
    assert find_occurrences("北" * 60_000, "北" * 300_000)[0].start == 0
    assert find_occurrences("a" * 60_000, "a" * 300_000) == []


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", ["pieces", "bytes"])
def test_pointing_at_the_labels_gives_the_answer_back_wherever_windows_end(kind, seed):
    from trainshed.problems.qa.data import label_windows  # Both load PyTorch.
    from trainshed.serving.qa import best_spans

    random = np.random.default_rng(seed)
    window = int(random.integers(96, 140) if kind == "bytes" else random.integers(16, 48))
    windower = Windower(tokenizer(kind), window, window // 2)
    questions = awkward_questions(random, 40, [*WORDS, "\ud83d!"])
    contexts = [each.context for each in questions]
    windows = windower.cut([each.text for each in questions], contexts)
    assert (windows.lengths.max(), windows.counts.max() > 2) == (window, True)
    labels = label_windows(windows, questions)
    logits = np.zeros((2, len(windows.ids)), np.float32)
    logits[[[0], [1]], windows.first_tokens + labels.T] = 9
    given = best_spans(windows, logits, 30).answers(contexts, None)
    assert [Answer(text, start) for text, _, start, _ in given] == [each.answers[0] for each in questions]


@pytest.mark.parametrize("kind", ["pieces", "bytes"])
def test_accents_give_the_same_tokens_composed_or_not(kind):
    forms = [normalize(form, " ".join(WORDS)) for form in ("NFC", "NFD")]
    composed, apart = (Windower(tokenizer(kind), 64, 8).cut([text], [text]) for text in forms)
    assert composed.ids.tolist() == apart.ids.tolist()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("context", "span", "answer"),
    [
        ("un cafe\u0301 noir", (3, 7), "cafe\u0301"),
        ("re\u0301sume\u0301 x", (3, 6), "re\u0301sume\u0301"),
        (f"a {ARTIST} b", (4, 5), ARTIST),
        (f"{THUMB}{THUMB}", (0, 1), THUMB),
        (FLAGS, (3, 4), FLAGS[2:]),
        ("กินข้าว", (3, 4), "ข้"),
        (normalize("NFD", "한국"), (0, 1), normalize("NFD", "한")),
    ],
)
def test_an_answer_cuts_no_character(context, span, answer):
    from trainshed.serving.qa import best_spans  # It loads PyTorch.

    windows = Windows(np.zeros(2), np.zeros(2), np.array([(0, 0), span]), np.array([2]), np.array([1]))
    [(text, _, start, end)] = best_spans(windows, np.zeros((2, 2), np.float32), 30).answers([context], None)
    assert text == context[start:end] == answer


@pytest.mark.slow
def test_a_split_is_the_same_in_whatever_parts_it_is_written_and_read(tmp_path):
    from trainshed.problems.qa.data import label_windows  # It loads PyTorch.

    questions, windower = (
        awkward_questions(np.random.default_rng(0), 30),
        Windower(tokenizer("pieces"), 24, 8),
    )

    def cut(some):
        windows = windower.cut([each.text for each in some], [each.context for each in some])
        return windows, label_windows(windows, some)

    whole = write_split(tmp_path / "val", questions, [cut(questions)])
    chunks = [questions[:1], questions[1:17], questions[17:]]
    assert write_split(tmp_path / "train", questions, map(cut, chunks)) == whole
    done = 0
    for windows, labels in PreparedSplit(tmp_path, "train").chunks(200):
        right, right_labels = cut(questions[done : (done := done + len(windows.counts))])
        assert len(windows.ids) <= 200 or len(windows.counts) == 1
        assert np.array_equal(labels, right_labels)
        assert all(map(np.array_equal, vars(windows).values(), vars(right).values()))
    assert done == 30


def test_questions_about_a_book_are_taken_one_at_a_time():
    book = "a" * CHUNK_CHARS
    assert list(chunk_questions("?????", ["a", "b", book, book, ""])) == [
        *map(slice, (0, 2, 3, 4), (2, 3, 4, 5))
    ]


def test_a_document_is_read_in_a_few_times_its_size(tmp_path):
    asked = [
        {"id": name, "question": "Who?", "answers": [{"text": "A", "answer_start": 0}]} for name in "abcd"
    ]
    path = tmp_path / "q.json"
    path.write_text(json.dumps({"data": [{"paragraphs": [{"context": "A.", "qas": asked}] * 200}]}))
    tracemalloc.start()
    try:
        count = sum(1 for _ in read_inputs(Request(path, {}, METADATA, tmp_path)).items)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert count == 800
    assert peak < 4 * path.stat().st_size


def test_an_emoji_in_a_cell_of_json_is_one_character(tmp_path):
    cell = json.dumps({"text": ["😀"], "answer_start": [None]})
    path = write_table(tmp_path / "q.csv", [["question", "context", "answers"], ["What?", "A 😀.", cell]])
    assert read_questions(path, "q.csv")[0].answers == (Answer("😀", None),)


def predicted(path, typed=None, **metadata):
    inputs = read_inputs(Request(path, typed or {}, METADATA | metadata, None))
    return [row for batch in predict_in_batches(inputs, lambda given: given) for row in batch]


def test_no_question_is_given_the_id_of_another(tmp_path):
    questions = [Question(name, "", "", "") for name in ("7", "7", "7#2", "7")]
    assert [each.id for each in with_distinct_ids(questions)] == ["7", "7#3", "7#2", "7#4"]
    rows = [{"id": name, "question": "Who?", "context": "Ann."} for name in (2, None, None, 2)]
    assert [row["id"] for row in predicted(write_lines(tmp_path / "q.jsonl", rows))] == ["2", None, "3", "2"]


def test_predict_keeps_the_models_limit_unless_the_environment_gives_another(tmp_path, monkeypatch):
    texts = [("Who?", "a" * 10), ("Who?", "a" * 11), ("?" * 12, "a")]
    path = write_table(tmp_path / "q.csv", [["question", "context"], *texts])
    fits, passage, question = predicted(path, max_passage_chars=10)
    assert "error" not in fits
    assert "q.csv, line 3 has a passage of 11 characters, past data.max_passage_chars=10." in passage["error"]
    assert "q.csv, line 4 has a question of 12 characters" in question["error"]
    with pytest.raises(InputError, match="has a passage of 11 characters"):
        predicted(None, {"question": "Who?", "context": "a" * 11}, max_passage_chars=10)
    monkeypatch.setenv("TRAINSHED_MAX_PASSAGE_CHARS", "12")
    assert not any("error" in row for row in predicted(path, max_passage_chars=10))
    monkeypatch.setenv("TRAINSHED_MAX_PASSAGE_CHARS", "1e9")
    with pytest.raises(InputError, match="TRAINSHED_MAX_PASSAGE_CHARS=1e9 should be a whole number"):
        predicted(path)


CAPPED = """
import resource, sys
from pathlib import Path
import psutil
from trainshed.problems.qa.predictor import Request, read_inputs
from trainshed.problems.qa.questions import read_questions

resource.setrlimit(resource.RLIMIT_AS, [psutil.Process().memory_info().vms + 100_000_000] * 2)
path = Path(sys.argv[1])
[item] = read_inputs(Request(path, {}, {"max_passage_chars": 5_000_000}, path.parent)).items
for read in (item.read, lambda: read_questions(path, path.name)):
    try:
        read()
    except Exception as error:
        print(repr(error))
"""


def test_a_passage_past_the_limit_is_refused_in_less_memory_than_its_tokens_would_take(tmp_path):
    path = write_lines(
        tmp_path / "q.jsonl", [{"question": "Who?", "context": "a " * 5_000_000, "answer": "a"}]
    )
    done = subprocess.run([sys.executable, "-c", CAPPED, path], capture_output=True, text=True)
    said = (
        "InputError('q.jsonl, line 1 has a passage of 10,000,000 characters, "
        "past data.max_passage_chars=5000000."
    )
    assert [line[: len(said)] for line in done.stdout.splitlines()] == [said] * 2, done.stderr


@pytest.mark.parametrize(
    "table",
    [
        "question,context,answer,answer_start\nWho?,  Ann met Ann.,Ann,10\n",
        'question,context,answer,answer_start\nWho?, "  Ann met Ann.", Ann, 10\n',
        "question, context, answer, answer_start\nWho?, Ann met Ann., Ann, 8\n",
    ],
)
def test_a_cells_own_leading_spaces_count_and_those_typed_for_looks_do_not(tmp_path, table):
    (tmp_path / "questions.csv").write_text(table)
    [question], _ = locate_answers(read_questions(tmp_path / "questions.csv", "questions.csv"))
    assert question.context[question.answers[0].start :] == "Ann."

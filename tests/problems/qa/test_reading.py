import gzip
import json
from collections import Counter

import pandas as pd
import pytest

from made_questions import write_lines, write_table
from support import warnings, write_files
from trainshed.data.sources.fetch import open_in_place
from trainshed.errors import InputError
from trainshed.problems.qa.answers import locate_answers
from trainshed.problems.qa.prepared import Answer, Question
from trainshed.problems.qa.questions import QUESTION_COLUMNS, gather_questions, iter_questions, read_questions
from trainshed.problems.qa.settings import Data

CONTEXT = 'The café opened in 1969.\nIts owner said "never again", twice; then left.'
RIGHT = [
    ("1", "When did it open?", CONTEXT, (Answer("1969", 19),)),
    ("2", "What did the owner say?", CONTEXT, (Answer('"never again", twice', 40),)),
    ("3", "Who owns it?", CONTEXT, ()),
]
FLAT = [
    {
        "id": name,
        "question": question,
        "context": context,
        "answers": {
            "text": [each.text for each in answers],
            "answer_start": [each.start for each in answers],
        },
    }
    for name, question, context, answers in RIGHT
]
TABLE = [
    ["id", "question", "context", "answer", "answer_start"],
    *([*row[:3], *(vars(row[3][0]).values() if row[3] else ["", ""])] for row in RIGHT),
]
SQUAD = {
    "version": "v2.0",
    "data": [
        {
            "title": "Café",
            "paragraphs": [
                {
                    "context": CONTEXT,
                    "qas": [
                        {
                            "id": name,
                            "question": question,
                            "answers": [{"text": each.text, "answer_start": each.start} for each in answers],
                            "plausible_answers": [{"text": "Its", "answer_start": 25}],
                            "is_impossible": not answers,
                        }
                        for name, question, _, answers in RIGHT
                    ],
                }
            ],
        }
    ],
}


def read(path):
    return [(each.id, each.text, each.context, each.answers) for each in read_questions(path, path.name)]


def edited(path, edit):
    path.write_bytes(edit(path.read_bytes()))
    return path


def saved(path, text):
    path.write_text(text)
    return path


def parquet(path, rows):
    pd.DataFrame(rows).to_parquet(path)
    return path


FORMS = {
    "SQuAD": lambda at: saved(at / "q.json", json.dumps(SQUAD, indent=1)),
    "SQuAD with a byte-order mark": lambda at: saved(at / "q.json", "\ufeff" + json.dumps(SQUAD)),
    "SQuAD with no extension": lambda at: saved(at / "download", json.dumps(SQUAD)),
    "paragraphs": lambda at: saved(at / "q.json", json.dumps(SQUAD["data"][0]["paragraphs"])),
    "rows under data": lambda at: saved(at / "q.json", json.dumps({"data": FLAT})),
    "lines": lambda at: write_lines(at / "q.jsonl", FLAT),
    "lines named .json": lambda at: edited(
        write_lines(at / "q.json", FLAT), lambda b: b.replace(b"\n", b"\r\n\r\n")
    ),
    "numbers": lambda at: write_lines(
        at / "q.jsonl", [dict(zip(TABLE[0], [1, *TABLE[1][1:3], 1969.0, 19.0], strict=True)), *FLAT[1:]]
    ),
    "Parquet": lambda at: parquet(at / "q.parquet", FLAT),
    "CSV": lambda at: write_table(at / "q.csv", TABLE),
    "Excel's CSV": lambda at: edited(
        write_table(at / "q.CSV", TABLE, delimiter=";", lineterminator="\n"),
        lambda b: b"\xef\xbb\xbfsep=;\r\n" + b.replace(b"\n", b"\r\n") + b";;;;\r\n",
    ),
    "compressed SQuAD": lambda at: edited(saved(at / "q.json.gz", json.dumps(SQUAD)), gzip.compress),
    "compressed lines": lambda at: edited(write_lines(at / "q.jsonl.gz", FLAT), gzip.compress),
    "as jq prints": lambda at: saved(at / "q.jsonl", "\n".join(json.dumps(row, indent=2) for row in FLAT)),
    "a workbook": lambda at: pd.DataFrame(TABLE).to_excel(at / "q.xlsx", header=False) or at / "q.xlsx",
    "tabs": lambda at: write_table(at / "q.tsv", TABLE, delimiter="\t"),
    "a title and other names": lambda at: write_table(
        at / "q.csv",
        [["Our questions, 2026"], [], ["ID", " Question ", "Passage", "Answers", "Answer Start"], *TABLE[1:]],
    ),
    "answers in one cell": lambda at: write_table(
        at / "q.csv", [list(FLAT[0]), *(row.values() for row in FLAT)]
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_questions(form, tmp_path):
    assert read(FORMS[form](tmp_path)) == RIGHT


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("q.csv", b"", "q.csv is empty"),
        ("q.csv", b"question,context,answer\n", "holds no questions"),
        (
            "q.csv",
            b"question,text,answer\na,b,c\n",
            "has no context. It has: question, text, answer. Set data.columns.context to",
        ),
        (
            "q.csv",
            b"question,context,passage,answer\na,b,c,d",
            "context and passage, and each could be the context",
        ),
        ("q.csv", b"question,context,answer\na,b,b\nWho?,Ann, a cook,Ann\n", "line 3 has 4 cells"),
        ("q.csv", b'question,context,answer\nWho?,"Ann,Ann\n', "line 2 has a quotation mark out of place"),
        ("q.csv", b"question,context,answer\nWho?,Ann\n", "line 2 has no answer"),
        ("q.csv", "question,context,answer\nOù?,Ici,Ici".encode("cp1252"), r"not UTF-8 text \(line 2\)"),
        ("q.csv", "question,context,answer".encode("utf-16-le"), "not UTF-8"),
        (
            "q.csv",
            b"question,context,answers\na,b,\"{'text': array(['b']), 'answer_start': 0}\"",
            "printed and not saved",
        ),
        ("q.csv", b"question,context,answers.text\na,at noon,['at noon']", "printed and not saved"),
        ("q.json", json.dumps(SQUAD).encode()[:-9], "not valid JSON at line 1"),
        ("q.json", b'{"question": {"0": "a"}, "context": {"0": "b"}}', 'orient="records"'),
        ("q.json", b"[1]", "item 1 should be an object"),
        (
            "q.jsonl",
            b'{"question":"a","context":"b","answer":"b"}\n\n{"question":"a"}',
            "line 3 has no context",
        ),
        ("q.jsonl", b'{"question":"a","context":["b"],"answer":"b"}', "the context should be text"),
        ("q.parquet", b"PAR1 cut short", "damaged Parquet"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        read(tmp_path / name)


def test_a_quotation_in_an_unquoted_tsv_is_text(tmp_path):
    contexts = ['"Mind the gap" says the sign.', '"Mind the gap', 'Mind the gap"', 'It says "gap"']
    path = saved(
        tmp_path / "q.tsv", "question\tcontext\tanswer\n" + "".join(f"What?\t{c}\tgap\n" for c in contexts)
    )
    assert [context for _, _, context, _ in read(path)] == contexts


def rows(split, /, **more):
    """Three questions, which say what split they truly are in."""
    return [{"question": f"{split} {n}", "context": "At noon.", "answer": "noon", **more} for n in range(3)]


def gathered(folder, files, **columns):
    write_files(folder / "data", {name: json.dumps(content) for name, content in files.items()})
    data = Data(source=str(folder / "data"), columns=columns)
    questions = gather_questions(open_in_place(data)["source"], data)
    assert all(question.text.split()[0] == (question.split or "train") for question in questions)
    return Counter(question.split or "train" for question in questions)


@pytest.mark.parametrize(
    "files",
    [
        {"train.json": rows("train"), "eval.json": rows("val")},
        {"train_dev.json": rows("train"), "dev.json": rows("val"), "all.json": rows("train") + rows("val")},
        {"SemEval/all.json": rows("train"), "SemEval/devset.json": rows("val")},
        {"Training/q.json": rows("train"), "Validation/q.json": rows("val")},
        {"q.json": rows("train", split="train") + rows("val", split="Dev")},
        {"q.json": rows("train", use="training") + rows("val", use="validation")},
        {"q.json": rows("train", is_valid=False) + rows("val", is_valid=True)},
        {"q.json": {"train": rows("train"), "dev": rows("val")}},
        {"q.json": {"data": [{"set": split, "qas": rows(split)} for split in ("train", "val")]}},
    ],
)
def test_questions_that_their_owner_held_out_stay_held_out(tmp_path, files):
    assert gathered(tmp_path, files) == {"train": 3, "val": 3}


@pytest.mark.parametrize("answer", [{}, {"answer": ""}, {"answers": {"text": [], "answer_start": []}}])
def test_a_split_with_no_answers_is_left_out(tmp_path, heard, answer):
    test = [{"question": "test", "context": "At noon.", **answer}]
    assert gathered(tmp_path, {"train.json": rows("train"), "test.json": test}) == {"train": 3}
    assert warnings(heard) == "Splits with no answers, which are left out: test."


def test_a_list_of_held_out_ids_is_not_passed_over(tmp_path):
    with pytest.raises(InputError, match=r"has test_ids\.txt, which seems to hold examples out"):
        gathered(tmp_path, {"q.json": rows("train"), "test_ids.txt": 2})


def test_any_column_can_be_named(tmp_path):
    files = {
        "q.json": [{"Frage": "train", "text": "At noon.", "context": "ferries", "a": "noon", "split": "B"}]
    }
    names = {"question": "frage", "context": "text", "answer": "a"}
    with pytest.raises(InputError, match=r"the split B should be .* set data\.columns\.split=''"):
        gathered(tmp_path, files, **names)
    assert gathered(tmp_path, files, **names, split="") == {"train": 1}


def test_prediction_needs_no_answers(tmp_path):
    path = saved(tmp_path / "q.csv", "question,context\nNA,null\n")
    [question] = iter_questions(path, path.name, QUESTION_COLUMNS, keep_faulty=True, max_chars=100)
    assert (question.text, question.context) == ("NA", "null")


def asked(name, *answers, context="Art is a party. Ann  Lee likes art, and art likes Ann.", **more):
    return Question(
        name, f"row {name}", "What?", context, answers=tuple(Answer(*each) for each in answers), **more
    )


def test_offsets_are_mended_only_where_the_text_occurs_once(heard):
    usable, left_out = locate_answers(
        [
            asked("right", ("art", 40)),
            asked("missed", ("party", 3)),
            asked("beyond", ("party", 999)),
            asked("twice", ("likes", 0)),
            asked("absent", ("cake", 0)),
            asked("no-offset", ("art", None)),
            asked("typed", ("ann lee", None)),
            asked("second", ("cake", 0), ("party", 9)),
            asked("no-passage", ("art", 0), context=" "),
            asked("empty", is_blank=True),
        ]
    )
    assert {each.id: each.answers for each in usable} == {
        "right": (Answer("art", 40),),
        "missed": (Answer("party", 9),),
        "beyond": (Answer("party", 9),),
        "no-offset": (Answer("art", 31),),
        "typed": (Answer("Ann  Lee", 16),),
        "second": (Answer("party", 9), Answer("cake", 0)),
        "empty": (),
    }
    assert [row["id"] for row in left_out] == ["twice", "absent", "no-passage"]
    for said in (
        "more than once, and are left out: twice.",
        "2 question(s) had",
        "taken: no-offset.",
        "unanswerable",
    ):
        assert said in warnings(heard)


def test_a_file_with_no_usable_answer_is_refused():
    with pytest.raises(InputError, match=r"No question has an answer.*1 question.*absent"):
        locate_answers([asked("absent", ("cake", 0))])
    assert locate_answers([asked("marked unanswerable")]) == ([asked("marked unanswerable")], [])


@pytest.mark.parametrize(
    ("typed", "there"),
    [("O'Neil", "O\u2019Neil"), ("\u201c1-2\u201d", '"1\u20132"'), ("café", "cafe\u0301"), ("a b", "a\xa0b")],
)
def test_an_answer_is_found_however_an_editor_spelt_it(typed, there):
    [question], _ = locate_answers([asked("1", (typed, None), context=f"It is {there}.")])
    assert question.answers == (Answer(there, 6),)

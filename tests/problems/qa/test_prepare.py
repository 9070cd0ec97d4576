import json
import shutil

import numpy as np
import pytest
from tokenizers import Tokenizer

from made_questions import made_questions, write_lines, write_table
from support import warnings
from trainshed.errors import InputError
from trainshed.problems.qa.prepared import Answer, PreparedSplit, Question
from trainshed.records import REPORT, SPLITS
from trainshed.serving.windows import Windower
from trainshed.weights.pretrained import pin_transformer

TOKENIZERS = [
    "google/bert_uncased_L-2_H-128_A-2",
    "distilbert/distilbert-base-cased-distilled-squad",
    "FacebookAI/roberta-base",
]
ANSWERS = ["Zoë Ångström", "1,024", "北京", "unbelievably long-winded"]
PASSAGE = (
    "  It  rained (a lot) 🙂.\n"
    + " Then came {}, and everyone went home again without a word. ".join([""] * 5)
).format(*ANSWERS)


@pytest.mark.parametrize("name", TOKENIZERS)
def test_windows_are_the_tokenizers_own_and_labels_point_at_the_answer(name, worker, on_the_hub):
    from trainshed.problems.qa.data import label_windows  # It loads PyTorch.

    on_the_hub(name)
    questions = [
        Question(
            "", "", f"Who came {'then ' * number}?", PASSAGE, answers=(Answer(text, PASSAGE.index(text)),)
        )
        for number, text in enumerate(ANSWERS)
    ]
    texts = {"questions": [each.text for each in questions], "contexts": [PASSAGE] * len(questions)}
    ours, theirs = worker.call("on_torch:cut_both_ways", name=name, window=40, stride=12, **texts)
    assert ours.counts.min() > 2
    assert ours.lengths.tolist() == [len(window["ids"]) for window in theirs]
    for part in ("ids", "types"):
        assert getattr(ours, part).tolist() == [each for window in theirs for each in window[part]]
    assert ours.offsets[:, 1].tolist() == [end for window in theirs for _, end in window["offsets"]]

    labels, pointed_at = label_windows(ours, questions), [set() for _ in questions]
    for question, begin, (start, end) in zip(
        np.repeat(range(4), ours.counts), ours.first_tokens, labels, strict=True
    ):
        pointed_at[question].add(PASSAGE[ours.offsets[begin + start, 0] : ours.offsets[begin + end, 1]])
    assert pointed_at == [{"", text} for text in ANSWERS]


@pytest.mark.parametrize("name", TOKENIZERS)
def test_any_text_is_cut_as_text(name, worker, on_the_hub):
    on_the_hub(name)
    tokenizer = Tokenizer.from_str(worker.call("on_torch:tokenizer_text", name=name))
    passage = "[SEP] </s> <pad> \ud83d half of an emoji " * 20 + "end"
    windows = Windower(tokenizer, 32, 16).cut(["why " * 500, ""], [passage, ""])
    assert windows.lengths.max() == 32
    assert windows.offsets.max() == len(passage)
    assert not set(windows.ids[windows.in_passage]) & set(
        map(tokenizer.token_to_id, ["[SEP]", "</s>", "<pad>"])
    )
    assert windows.counts[1] == 1


def texts(dataset, split):
    return PreparedSplit(dataset.folder, split).texts()


def test_a_lone_file_is_split_by_passage_and_more_rows_move_nothing(prepare, tmp_path):
    rows = [
        row | {"id": f"{row['id']}{more}", "question": f"What{more}?"}
        for row in made_questions(60)
        for more in ("", " is")
    ]
    few, all_of_them = (prepare(write_lines(tmp_path / "dev.jsonl", some)) for some in (rows[:80], rows))
    passages = [set(texts(all_of_them, split)["contexts"]) for split in SPLITS]
    assert all(passages)
    assert sum(map(len, passages)) == 60
    assert all(set(texts(few, split)["ids"]) <= set(texts(all_of_them, split)["ids"]) for split in SPLITS)


def test_a_spreadsheet_with_no_ids_or_offsets_trains_alike(prepare, tmp_path):
    rows = made_questions(40)
    table = [
        ["Question", "Context", "Answer"],
        *([row["question"], row["context"], *row["answers"]["text"]] for row in rows),
    ]
    from_table = prepare(write_table(tmp_path / "q.csv", [table[0], *reversed(table[1:])]))
    assert from_table.fit_digest == prepare(write_lines(tmp_path / "q.jsonl", rows)).fit_digest


def test_files_are_splits_by_their_names(prepare, tmp_path):
    for seed, name in enumerate(["train-00000-of-00002.jsonl", "train/more.jsonl", "dev-v1.1.json"]):
        write_lines(tmp_path / "data" / name, made_questions(10, seed))
    (tmp_path / "data" / "README.md").write_text("Our questions")
    dataset = prepare(tmp_path / "data", val_share=0)
    assert dataset.sizes == {"train": 20, "val": 0, "test": 10}
    assert {name[:2] for name in texts(dataset, "test")["ids"]} == {"q2"}


def test_what_is_left_out_is_listed_and_second_answers_are_kept(prepare, tmp_path, heard):
    header, passage = ["id", "question", "context", "answer"], "The kite is pale yellow."
    rows = [
        [7, "What?", passage, "yellow"],
        [7, "What?", passage, "pale yellow"],
        [7, "What is?", passage, "kite"],
    ]
    test = write_table(tmp_path / "test.csv", [header, *rows, ["lost", "Colour?", passage, "red"]])
    dataset = prepare(write_lines(tmp_path / "q.jsonl", made_questions(20)), test_source=str(test))
    scored = texts(dataset, "test")
    assert sorted(scored["ids"]) == ["7", "7#2"]
    assert sorted(scored["answers"]) == [["kite"], ["yellow", "pale yellow"]]
    [listed] = json.loads((dataset.folder / REPORT / "left_out.table.json").read_text())["data"]
    assert listed[:4] == ["lost", "test.csv, line 5", "Colour?", "red"]
    assert "1 question(s) have an answer that is not in their passage, and are left out: lost." in warnings(
        heard
    )


def test_what_would_mislead_is_said_and_no_test_question_is_left_to_choose_on(prepare, tmp_path, heard):
    rows = [["Wer?", f"Am {day}. Mai ruderte Anna.", "Anna"] for day in range(12)]
    source = write_table(tmp_path / "q.csv", [["question", "context", "answer"], *rows])
    dataset = prepare(source, test_source=str(source), val_share=0.5)
    assert dataset.sizes["val"] == 0 < dataset.sizes["train"] < 12
    assert dataset.sizes["test"] == 12 - dataset.sizes["train"]
    assert all(name.startswith("q.csv:") for name in texts(dataset, "test")["ids"])
    for said in (
        "have a copy in the training data",
        f"Only {dataset.sizes['test']} test question(s)",
        "does not know 71% of the passages'",
    ):
        assert said in warnings(heard)


def test_a_checkpoint_that_cannot_read_the_windows_is_refused(prepare, tiny_bert, tmp_path):
    source = write_lines(tmp_path / "q.jsonl", made_questions(20))
    with pytest.raises(InputError, match=r"data.window=600 is more than the 512 tokens"):
        prepare(source, window=600)
    bare = shutil.copytree(tiny_bert.folder, tmp_path / "bare", ignore=shutil.ignore_patterns("tokenizer*"))
    with pytest.raises(InputError, match="has no tokenizer"):
        prepare(source, pin_transformer(str(bare)))


def test_a_folder_is_known_by_the_files_that_loading_reads(tiny_bert, tmp_path):
    moved = shutil.copytree(tiny_bert.folder, tmp_path / "runs" / "checkpoint-5")
    (moved / "optimizer.pt").write_text("not read")
    assert (pin_transformer(str(moved)).digest, tiny_bert.layers) == (tiny_bert.digest, 3)
    (moved / "model.safetensors").write_text("other weights")
    assert pin_transformer(str(moved)).digest != tiny_bert.digest
    with pytest.raises(InputError, match=r"Did you mean .*runs/checkpoint-5\?"):
        pin_transformer(str(moved.parent))
    with pytest.raises(InputError, match="is not a folder"):
        pin_transformer(str(tmp_path / "absent"))


def test_a_hub_model_is_known_by_its_commit(on_the_hub):
    pinned = on_the_hub(TOKENIZERS[0])
    assert len(pinned.digest) == 40
    assert pin_transformer(f"{TOKENIZERS[0]}@{pinned.digest}").digest == pinned.digest


def test_a_long_passage_is_refused_and_a_limit_that_is_not_reached_changes_no_digest(prepare, tmp_path):
    rows = made_questions(20)
    source, longest = write_lines(tmp_path / "q.jsonl", rows), max(len(row["context"]) for row in rows)
    usual, tight = prepare(source), prepare(source, max_passage_chars=longest)
    assert (tight.digest, tight.fit_digest) == (usual.digest, usual.fit_digest)
    with pytest.raises(InputError, match=rf"q\.jsonl, line \d+ has a passage of {longest} characters, past"):
        prepare(source, max_passage_chars=longest - 1)


def test_a_registered_model_reads_awkward_rows_and_keeps_its_limit(worker, tiny_bert, tmp_path):
    shutil.copytree(tiny_bert.folder, tmp_path / "checkpoint")
    (tmp_path / "model.json").write_text(json.dumps({"window": 40, "stride": 12, "max_passage_chars": 500}))
    rows = [("What?", "\ud83d"), ("what " * 99, "  e\u0301  "), (" ", "red"), ("What?", " ")]
    batches = [rows, [], [rows[0], ("What?", "a" * 501)]]
    answers, nothing, refusal = worker.call(
        "made_questions:predict_batches", folder=tmp_path, batches=batches
    )
    assert [(row["answer"], row["start"], row["score"] > 0) for row in answers] == [
        *(("\ud83d", 0, True), ("e\u0301", 2, True), ("", 0, False), ("", 0, False))
    ]
    assert nothing == []
    assert refusal.startswith("Row 1 has a passage of 501 characters, past data.max_passage_chars=500.")

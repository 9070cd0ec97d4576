"""From files of questions to labelled windows of tokens, worked out once."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from trainshed.cache.atomic import write_json
from trainshed.cache.digests import digest_of, file_digest
from trainshed.data.settings import Role
from trainshed.data.sources.fetch import Files
from trainshed.data.splits import check_splits, drop_copies, split_examples
from trainshed.errors import list_some
from trainshed.events import Metrics, Note, Progress, emit, warn
from trainshed.formatting import write_table
from trainshed.problems.qa.answers import locate_answers
from trainshed.problems.qa.encoder import load_tokenizer
from trainshed.problems.qa.prepared import CUTTING, LIMITS, TOKENIZER, PreparedSplit, Question, write_split
from trainshed.problems.qa.questions import gather_questions, with_distinct_ids
from trainshed.problems.qa.settings import Data
from trainshed.records import REPORT, SPLITS, Dataset, Pretrained, Split
from trainshed.serving.passages import at_once
from trainshed.serving.windows import Cutter, Numbers, Windows

TOKENS_AT_ONCE = 2**20
FEW_TO_SCORE = 20
MOST_UNKNOWN_SHARE = 0.1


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


def prepare(files: dict[Role, Files], data: Data, out: Path, pretrained: Pretrained) -> Dataset:
    tokenizer = load_tokenizer(pretrained, data.window)
    tokenizer.save_pretrained(out / TOKENIZER)
    cutter = Cutter(tokenizer.backend_tokenizer, data.window, data.stride)
    splits = _split(files, data, out)

    content, figures, unknown, read = {}, {}, 0, 0
    for split, questions in splits.items():
        content[split] = write_split(out / split, questions, _tokenise(questions, cutter, split))
        written = PreparedSplit(out, split)
        figures[f"{split}_examples"] = len(questions)
        figures[f"{split}_windows"] = len(written.labels)
        for passages in (windows.ids[windows.in_passage] for windows, _ in written.parts(TOKENS_AT_ONCE)):
            unknown, read = unknown + np.sum(passages == tokenizer.unk_token_id), read + len(passages)
    emit(Metrics(dict(figures)))
    if unknown > MOST_UNKNOWN_SHARE * read:
        warn(
            f"{pretrained} does not know {unknown / read:.0%} of the passages' tokens. "
            "Start from a model for their language, or a multilingual one."
        )
    cutting = {"window": data.window, "stride": data.stride}
    write_json(out / CUTTING, cutting)
    write_json(out / LIMITS, {"max_passage_chars": data.max_passage_chars})

    fit_digest = digest_of([content["train"], content["val"], cutting])
    scored = [file_digest(out / split / "texts.json") for split in SPLITS]
    return Dataset(
        problem=data.problem,
        digest=digest_of([fit_digest, content["test"], scored]),
        fit_digest=fit_digest,
        sizes={split: len(splits[split]) for split in SPLITS},
        classes=[],
        class_titles=[],
        example_shape=[data.window],
    )


def _split(files: dict[Role, Files], data: Data, out: Path) -> dict[Split, list[Question]]:
    usable, left_out = {}, []
    for role, found in files.items():
        usable[role], unusable = locate_answers(gather_questions(found, data))
        left_out += unusable
    emit(Metrics({"left_out_questions": len(left_out)}))
    if left_out:
        write_table(out / REPORT, "left_out", left_out)
    source, test_source = usable["source"], usable.get("test_source", [])
    splits = split_examples(source, test_source, data, together=lambda question: question.passage)
    is_given = test_source or any(question.split in ("val", "test") for question in source)
    if not is_given and data.test_share < 1:
        emit(Note(f"about {data.test_share:.0%} of the passages are kept for the test (data.test_share)"))
    splits = drop_copies(splits, data, out, [], _answers_digest, together=lambda question: question.passage)
    check_splits(splits, data, stops_early=False)
    if len(splits["test"]) < FEW_TO_SCORE:
        warn(
            f"Only {len(splits['test'])} test question(s), so the scores say little. "
            "Add questions, or raise data.test_share."
        )
    return splits | {"test": with_distinct_ids(splits["test"])}


def _answers_digest(question: Question) -> str:
    return digest_of(sorted({answer.text for answer in question.answers}))[:16]


def _tokenise(questions: list[Question], cutter: Cutter, split: Split) -> Iterator[tuple[Windows, Numbers]]:
    too_long, in_no_window = [], []
    runs = list(at_once((each.text for each in questions), (each.context for each in questions)))
    for run in runs or [slice(0, 0)]:  # An empty split has its arrays too.
        some = questions[run]
        texts = [question.text for question in some]
        windows = cutter.cut(texts, [question.context for question in some])
        labels = label_windows(windows, some)
        yield windows, labels
        is_held = np.add.reduceat(labels[:, 0], windows.firsts) > 0
        for question, asked, held in zip(some, cutter.encode(texts), is_held, strict=True):
            too_long += [question.id] * (len(asked) > cutter.longest_question)
            in_no_window += [question.id] * bool(question.answers and not held)
        emit(Progress(f"tokenising {split}", run.stop, len(questions)))
    if too_long:
        warn(
            f"{len(too_long):,} {split} question(s) would fill over half of a window, so only their "
            f"first {cutter.longest_question} tokens are read: {list_some(too_long)}. Raise data.window."
        )
    if in_no_window:
        warn(
            f"No window holds the whole answer of {len(in_no_window):,} {split} question(s): "
            f"{list_some(in_no_window)}. Raise data.stride or data.window."
        )

"""The `prepare` step of question answering: from files of questions to labelled windows of tokens."""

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
from trainshed.problems.qa.prepared import LIMITS, TOKENIZER, WINDOWING, PreparedSplit, Question, write_split
from trainshed.problems.qa.questions import gather_questions, with_distinct_ids
from trainshed.problems.qa.settings import Data
from trainshed.records import REPORT, SPLITS, Dataset, Pretrained, Split
from trainshed.serving.passages import chunk_questions
from trainshed.serving.windows import Numbers, Windower, Windows

CHUNK_TOKENS = 2**20
MIN_TEST_QUESTIONS = 20
MAX_UNKNOWN_FRACTION = 0.1


def prepare(files: dict[Role, Files], data: Data, out: Path, pretrained: Pretrained) -> Dataset:
    tokenizer = load_tokenizer(pretrained, data.window)
    tokenizer.save_pretrained(out / TOKENIZER)
    windower = Windower(tokenizer.backend_tokenizer, data.window, data.stride)
    splits = _split(files, data, out)

    content, counts, unknown, total = {}, {}, 0, 0
    for split, questions in splits.items():
        content[split] = write_split(out / split, questions, _tokenise(questions, windower, split))
        written = PreparedSplit(out, split)
        counts[f"{split}_examples"] = len(questions)
        counts[f"{split}_windows"] = len(written.labels)
        for passages in (windows.ids[windows.in_passage] for windows, _ in written.chunks(CHUNK_TOKENS)):
            unknown, total = unknown + np.sum(passages == tokenizer.unk_token_id), total + len(passages)
    emit(Metrics(dict(counts)))
    if unknown > MAX_UNKNOWN_FRACTION * total:
        warn(
            f"{pretrained} does not know {unknown / total:.0%} of the passages' tokens. "
            "Start from a model for their language, or a multilingual one."
        )
    windowing = {"window": data.window, "stride": data.stride}
    write_json(out / WINDOWING, windowing)
    write_json(out / LIMITS, {"max_passage_chars": data.max_passage_chars})

    fit_digest = digest_of([content["train"], content["val"], windowing])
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


def label_windows(windows: Windows, questions: list[Question]) -> Numbers:
    """Return the answer's first and last token in each window, or (0, 0) if the window lacks any of it."""
    labels = np.zeros((len(windows.lengths), 2), np.int64)
    first_tokens, in_passage = windows.first_tokens, windows.in_passage
    for question, first, count in zip(questions, windows.first_windows, windows.counts, strict=True):
        if not question.answers:
            continue
        answer = question.answers[0]
        assert answer.start is not None, "answers are located first"
        covered = {}
        for window in range(first, first + count):
            own = slice(first_tokens[window], first_tokens[window] + windows.lengths[window])
            starts, ends = windows.offsets[own].T
            touches = in_passage[own] & (ends > answer.start) & (starts < answer.start + len(answer.text))
            if len(tokens := np.flatnonzero(touches)):
                covered[window] = tokens[0], tokens[-1], starts[tokens[0]], ends[tokens[-1]]
        found = list(covered.values())
        for window, (start, end, *characters) in covered.items():
            if characters == [found[0][2], found[-1][3]]:
                labels[window] = start, end
    return labels


def _split(files: dict[Role, Files], data: Data, out: Path) -> dict[Split, list[Question]]:
    usable, left_out = {}, []
    for role, found in files.items():
        usable[role], unusable = locate_answers(gather_questions(found, data))
        left_out += unusable
    emit(Metrics({"left_out_questions": len(left_out)}))
    if left_out:
        write_table(out / REPORT, "left_out", left_out)
    source, test_source = usable["source"], usable.get("test_source", [])
    splits = split_examples(source, test_source, data, group_key=lambda question: question.passage)
    is_given = test_source or any(question.split in ("val", "test") for question in source)
    if not is_given and data.test_share < 1:
        emit(Note(f"about {data.test_share:.0%} of the passages are kept for the test (data.test_share)"))
    splits = drop_copies(splits, data, out, [], _answers_digest, group_key=lambda question: question.passage)
    check_splits(splits, data, stops_early=False)
    if len(splits["test"]) < MIN_TEST_QUESTIONS:
        warn(
            f"Only {len(splits['test'])} test question(s), so the scores say little. "
            "Add questions, or raise data.test_share."
        )
    return splits | {"test": with_distinct_ids(splits["test"])}


def _answers_digest(question: Question) -> str:
    return digest_of(sorted({answer.text for answer in question.answers}))[:16]


def _tokenise(
    questions: list[Question], windower: Windower, split: Split
) -> Iterator[tuple[Windows, Numbers]]:
    too_long, in_no_window = [], []
    chunks = list(chunk_questions((each.text for each in questions), (each.context for each in questions)))
    for chunk in chunks or [slice(0, 0)]:  # An empty split has its arrays too.
        batch = questions[chunk]
        texts = [question.text for question in batch]
        windows = windower.cut(texts, [question.context for question in batch])
        labels = label_windows(windows, batch)
        yield windows, labels
        has_answer = np.add.reduceat(labels[:, 0], windows.first_windows) > 0
        for question, tokens, is_in_window in zip(batch, windower.encode(texts), has_answer, strict=True):
            if len(tokens) > windower.max_question_tokens:
                too_long.append(question.id)
            if question.answers and not is_in_window:
                in_no_window.append(question.id)
        emit(Progress(f"tokenising {split}", chunk.stop, len(questions)))
    if too_long:
        warn(
            f"{len(too_long):,} {split} question(s) would fill over half of a window, so only their "
            f"first {windower.max_question_tokens} tokens are read: {list_some(too_long)}. Raise data.window."
        )
    if in_no_window:
        warn(
            f"No window holds the whole answer of {len(in_no_window):,} {split} question(s): "
            f"{list_some(in_no_window)}. Raise data.stride or data.window."
        )

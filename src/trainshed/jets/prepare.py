"""From padded arrays to the features of the real particles, worked out once."""

import re
import tempfile
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import numpy as np

from trainshed.classification.files import READER_FILE, features_file, index_file
from trainshed.classification.labels import list_classes
from trainshed.errors import InputError, some_of
from trainshed.events import Caution, Metrics, Note, Progress, emit
from trainshed.jets.arrays import raw_test_file
from trainshed.jets.checks import check_jets, doubt_padding, with_particles
from trainshed.jets.layout import report_layout
from trainshed.jets.reading import Block, Jet, read_blocks
from trainshed.jets.settings import Data
from trainshed.jets.standalone.particles import BadJet, Floats, Reader, jets_at_once
from trainshed.records import SPLITS, Dataset
from trainshed.sources.fetch import Files
from trainshed.sources.settings import Role
from trainshed.splits import drop_copies, split_examples
from trainshed.store.atomic import write_json
from trainshed.store.digests import bytes_digest, digest_of
from trainshed.store.entries import finished_digest

JETS_AT_ONCE = 2048


def prepare(files: dict[Role, Files], data: Data, out: Path) -> Dataset:
    for found in files.values():
        report_layout(found, data)
    with tempfile.TemporaryDirectory(dir=out) as scratch:
        blocks = {role: read_blocks(found, data, Path(scratch)) for role, found in files.items()}
        reader = _reader_for([block for found in blocks.values() for block in found], data)
        jets = {
            role: with_particles([jet for block in found for jet in _jets(block, reader)], data)
            for role, found in blocks.items()
        }
        classes = _signal_last(list_classes(jet.label for found in jets.values() for jet in found), data)
        titles = [data.class_titles.get(name, name) for name in classes]
        emit(
            Note(
                f"{len(classes):,} classes: {some_of(titles, 10)}"
                + f"; the signal is {titles[-1]}" * (len(classes) == 2)
            )
        )
        splits = split_examples(jets["source"], jets.get("test_source", []), data)
        splits = drop_copies(splits, data, out, classes, lambda jet: jet.label)
        check_jets(splits, classes, reader, data)
        width = {split: _write_features(splits[split], reader, features_file(out, split)) for split in SPLITS}
        with raw_test_file(out).open("wb") as file:
            file.writelines(_particles(jet, reader).astype(np.float32).tobytes() for jet in splits["test"])

    write_json(out / READER_FILE, asdict(reader))
    number = {name: index for index, name in enumerate(classes)}
    content = {}
    for split, members in splits.items():
        index = {
            "labels": [number[jet.label] for jet in members],
            "weights": [jet.weight for jet in members],
            "counts": [jet.count for jet in members],
            "digests": [jet.digest for jet in members],
        }
        write_json(index_file(out, split), index)
        content[split] = digest_of([finished_digest(features_file(out, split)), index])
    fit_digest = digest_of([content["train"], content["val"], classes, asdict(reader)])

    emit(Metrics({f"{split}_examples": len(splits[split]) for split in SPLITS}))
    return Dataset(
        problem=data.problem,
        digest=digest_of([fit_digest, content["test"]]),
        fit_digest=fit_digest,
        sizes={split: len(splits[split]) for split in SPLITS},
        classes=classes,
        class_titles=titles,
        example_shape=[width["train"]],
    )


def _signal_last(classes: list[str], data: Data) -> list[str]:
    if all(re.fullmatch(r"-?\d+", name) for name in classes):
        classes = sorted(classes, key=int)  # Of -1 and 1, it is 1 that means the signal.
    if data.signal is None:
        return classes
    if len(classes) != 2 or data.signal not in classes:
        raise InputError(
            f"data.signal={data.signal} should be one of two classes. The data has: {some_of(classes, 10)}."
        )
    return sorted(classes, key=lambda name: name == data.signal)


def _reader_for(blocks: list[Block], data: Data) -> Reader:
    widths = {block.particles.shape[2]: block.name for block in blocks}
    if len(widths) > 1:
        each = ", ".join(f"{name} has {width}" for width, name in widths.items())
        raise InputError(f"All particles need the same features, but {each}.")
    [(width, name)] = widths.items()
    if not any(len(block.particles) for block in blocks):
        raise InputError(f"{name} holds no jets.")
    if data.features == "jet" and width < 3:
        raise InputError(
            f"data.features=jet needs pT, rapidity and azimuth, but {name} has {width} feature(s). "
            "Use data.features=generic."
        )
    if len({block.weights is None for block in blocks}) > 1:
        plain = some_of(block.name for block in blocks if block.weights is None)
        emit(Caution(f"Some jets have weights. Those of {plain} have none, and weigh 1."))
    return Reader(data.features, data.pad_value, width)


def _jets(block: Block, reader: Reader) -> Iterator[Jet]:
    doubt_padding(block.particles, block.name, reader)
    at_once = jets_at_once(block.particles.shape[1], reader.columns, JETS_AT_ONCE)
    for start in range(0, len(block.particles), at_once):
        try:
            particles, counts = reader.strip(block.particles[start : start + at_once])
        except BadJet as error:
            raise InputError(f"Row {start + error.row} of {block.name} {error.cause}") from None
        for row, own in enumerate(np.split(particles, counts.cumsum()[:-1]), start):
            yield Jet(block, row, bytes_digest(_in_order(own).astype("<f4").tobytes()), len(own))
        emit(Progress(f"reading {block.name}", start + len(counts), len(block.particles)))


def _in_order(particles: Floats) -> Floats:
    """So that a jet is the same example, in the same split, however it is sorted or padded."""
    return particles[np.lexsort(particles.T[::-1])] + 0.0  # The sum turns -0.0 into 0.0.


def _particles(jet: Jet, reader: Reader) -> Floats:
    return _in_order(reader.real_particles(jet.block.particles[jet.row]))


def _write_features(jets: list[Jet], reader: Reader, path: Path) -> int:
    """Returns the number of features that a particle has."""
    width, longest = 0, max((jet.count for jet in jets), default=0)
    at_once = jets_at_once(longest, reader.columns, JETS_AT_ONCE)
    with path.open("wb") as file:
        for start in range(0, len(jets), at_once):
            some = jets[start : start + at_once]
            particles = [_particles(jet, reader) for jet in some]
            features = reader.encode(
                np.concatenate(particles), np.array([jet.count for jet in some], np.int32)
            )
            file.write(features.astype(np.float32).tobytes())
            width = features.shape[1]
            emit(Progress(f"writing {path.name}", start + len(some), len(jets)))
    return width

"""The `prepare` step of jet tagging: checks padded arrays, and stores the real particles' features."""

import re
import tempfile
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainshed.cache.atomic import write_json
from trainshed.cache.digests import bytes_digest, digest_of
from trainshed.cache.entries import digest_output
from trainshed.data.classes import check_classes, list_classes
from trainshed.data.prepared import READER_FILE, features_file, index_file
from trainshed.data.settings import Role
from trainshed.data.sources.fetch import Files
from trainshed.data.splits import check_splits, drop_copies, split_examples
from trainshed.errors import InputError, list_some
from trainshed.events import Metrics, Note, Progress, emit, warn
from trainshed.problems.jets.layout import report_layout
from trainshed.problems.jets.prepared import raw_test_file
from trainshed.problems.jets.reading import Block, Jet, read_blocks
from trainshed.problems.jets.settings import Data
from trainshed.records import SPLITS, Dataset, Split
from trainshed.serving.particles import (
    MAX_AZIMUTH,
    SPECIES,
    BadJet,
    Floats,
    Reader,
    describe_bad_azimuths,
    jets_per_chunk,
)

SAMPLE_JETS = 1000  # Enough to check units and padding.
FULL_TURN_RANGE = (6.1, 6.3)
MAX_CHUNK_JETS = 2048


def prepare(files: dict[Role, Files], data: Data, out: Path) -> Dataset:
    for found in files.values():
        report_layout(found, data)
    with tempfile.TemporaryDirectory(dir=out) as scratch:
        blocks = {role: read_blocks(found, data, Path(scratch)) for role, found in files.items()}
        reader = _reader_for([block for found in blocks.values() for block in found], data)
        jets = {
            role: _drop_empty([jet for block in found for jet in _read_jets(block, reader)], data)
            for role, found in blocks.items()
        }
        classes = _signal_last(list_classes(jet.label for found in jets.values() for jet in found), data)
        titles = [data.class_titles.get(name, name) for name in classes]
        signal = f"; the signal is {titles[-1]}" if len(classes) == 2 else ""
        emit(Note(f"{len(classes):,} classes: {list_some(titles, 10)}{signal}"))
        splits = split_examples(jets["source"], jets.get("test_source", []), data)
        splits = drop_copies(splits, data, out, classes, lambda jet: jet.label)
        _check_jets(splits, classes, reader, data)
        width = {split: _write_features(splits[split], reader, features_file(out, split)) for split in SPLITS}
        with raw_test_file(out).open("wb") as file:
            file.writelines(_particles(jet, reader).astype(np.float32).tobytes() for jet in splits["test"])

    write_json(out / READER_FILE, asdict(reader))
    class_index = {name: index for index, name in enumerate(classes)}
    content = {}
    for split, members in splits.items():
        index = {
            "labels": [class_index[jet.label] for jet in members],
            "weights": [jet.weight for jet in members],
            "counts": [jet.count for jet in members],
            "digests": [jet.digest for jet in members],
        }
        write_json(index_file(out, split), index)
        content[split] = digest_of([digest_output(features_file(out, split)), index])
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


def check_radians(jets: NDArray[Any], name: str, reader: Reader) -> None:
    """Refuse a whole array in degrees: on its own, a jet that lies near 0 degrees would pass for radians."""
    if reader.features != "jet":
        return
    pt, _, azimuth = _sample(jets, reader).T[:3]
    # Wrong padding and infinities have messages of their own.
    is_beyond = (np.abs(azimuth) > MAX_AZIMUTH) & np.isfinite(azimuth) & (pt > 0) & (pt != azimuth)
    if is_beyond.any(axis=0).mean() > 0.5:
        raise InputError(f"{name} {describe_bad_azimuths(azimuth[is_beyond])}")


def warn_about_padding(jets: NDArray[Any], name: str, reader: Reader) -> None:
    """Warn if jets with no padding seem padded with another value, or along another axis."""
    sample = _sample(jets, reader)
    if not len(sample) or not reader.is_real(sample).all():
        return
    lasts, counts = np.unique(sample[:, -1], axis=0, return_counts=True)
    filler = lasts[counts.argmax()]
    if _looks_like_padding(~reader.is_real(sample.swapaxes(1, 2))):
        warn(
            f"{name} has the shape {jets.shape} and seems padded along its last axis, which is read as "
            "the features. If that holds the particles, save it with .swapaxes(1, 2)."
        )
    elif _looks_like_padding((sample == filler).all(axis=-1)):
        values = [f"{value:g}" for value in filler.tolist()]
        other_way = f", or train with data.pad_value={values[0]}" if len(set(values)) == 1 else ""
        warn(
            f"Many jets of {name} end in runs of the particle ({', '.join(values)}), which are read as "
            f"real, since data.pad_value is {reader.pad_value:g}. If they are padding, "
            f"set all of their features to {reader.pad_value:g}{other_way}."
        )


def _sample(jets: NDArray[Any], reader: Reader) -> NDArray[Any]:
    return jets[:: max(1, len(jets) // jets_per_chunk(jets.shape[1], reader.columns, SAMPLE_JETS))]


def _looks_like_padding(is_filler: NDArray[np.bool_]) -> bool:
    """Return whether many jets have the filler, only at their ends, and in runs of several lengths."""
    runs = is_filler.sum(axis=1)
    is_common = np.count_nonzero(runs) > max(1, len(runs) / 10)
    return bool(is_common and len(set(runs) - {0}) > 1 and (is_filler[:, 1:] >= is_filler[:, :-1]).all())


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
        plain = list_some(block.name for block in blocks if block.weights is None)
        warn(f"Some jets have weights. Those of {plain} have none, and weigh 1.")
    return Reader(data.features, data.pad_value, width)


def _read_jets(block: Block, reader: Reader) -> Iterator[Jet]:
    warn_about_padding(block.particles, block.name, reader)
    chunk_size = jets_per_chunk(block.particles.shape[1], reader.columns, MAX_CHUNK_JETS)
    for start in range(0, len(block.particles), chunk_size):
        try:
            particles, counts = reader.strip(block.particles[start : start + chunk_size])
        except BadJet as error:
            raise InputError(f"Row {start + error.row} of {block.name} {error.cause}") from None
        for row, own in enumerate(np.split(particles, counts.cumsum()[:-1]), start):
            yield Jet(block, row, bytes_digest(_sort_particles(own).astype("<f4").tobytes()), len(own))
        emit(Progress(f"reading {block.name}", start + len(counts), len(block.particles)))


def _drop_empty(jets: list[Jet], data: Data) -> list[Jet]:
    """Leave out jets with no particles. A model refuses them, so it is not trained or scored on them."""
    empty = [jet.name for jet in jets if not jet.count]
    if empty and len(empty) == len(jets):
        raise InputError(
            f"No jet of {jets[0].block.name} has a particle: "
            f"all are NaN or equal data.pad_value={data.pad_value:g}."
        )
    if empty:
        warn(f"{len(empty):,} jet(s) have no particles, and are left out: {list_some(empty)}.")
    return [jet for jet in jets if jet.count]


def _signal_last(classes: list[str], data: Data) -> list[str]:
    if all(re.fullmatch(r"-?\d+", name) for name in classes):
        classes = sorted(classes, key=int)  # Of -1 and 1, it is 1 that means the signal.
    if data.signal is None:
        return classes
    if len(classes) != 2 or data.signal not in classes:
        raise InputError(
            f"data.signal={data.signal} should be one of two classes. The data has: {list_some(classes, 10)}."
        )
    return sorted(classes, key=lambda name: name == data.signal)


def _check_jets(splits: dict[Split, list[Jet]], classes: list[str], reader: Reader, data: Data) -> None:
    check_splits(splits, data)
    present = {split: {jet.label for jet in jets if jet.weight} for split, jets in splits.items()}
    check_classes(classes, present)
    for split, jets in splits.items():
        if jets and len(present[split]) < 2:
            raise InputError(
                f"The {len(jets):,} jet(s) of the {split} split are all of one class, or weigh nothing, "
                "and an AUC needs two classes. Add jets, or raise that split's share or limit."
            )
    if reader.features == "jet":
        max_count = max(jet.count for jet in splits["train"])
        sample = splits["train"][: jets_per_chunk(max_count, reader.columns, SAMPLE_JETS)]
        particles = [reader.real_particles(jet.block.particles[jet.row]) for jet in sample]
        _warn_about_columns(np.concatenate(particles))


def _warn_about_columns(particles: Floats) -> None:
    order = "data.features=jet takes pT, rapidity, azimuth and PDG id, in that order."
    rapidity, azimuth = np.ptp(particles[:, 1:3], axis=0)
    if rapidity > FULL_TURN_RANGE[0] > azimuth and (
        rapidity < FULL_TURN_RANGE[1] or particles[:, 1].min() > -1
    ):
        warn(f"The second column goes all around a circle, and the third does not. {order}")
    if particles.shape[1] > 3 and np.isin(np.abs(particles[:, 3]), np.concatenate(SPECIES)).mean() < 0.5:
        warn(f"Most values in the fourth column are no common particle's PDG id. {order}")


def _write_features(jets: list[Jet], reader: Reader, path: Path) -> int:
    """Write the jets' features to `path`, and return how many features a particle has."""
    width, longest = 0, max((jet.count for jet in jets), default=0)
    chunk_size = jets_per_chunk(longest, reader.columns, MAX_CHUNK_JETS)
    with path.open("wb") as file:
        for start in range(0, len(jets), chunk_size):
            chunk = jets[start : start + chunk_size]
            particles = np.concatenate([_particles(jet, reader) for jet in chunk])
            features = reader.encode(particles, np.array([jet.count for jet in chunk], np.int32))
            file.write(features.astype(np.float32).tobytes())
            width = features.shape[1]
            emit(Progress(f"writing {path.name}", start + len(chunk), len(jets)))
    return width


def _particles(jet: Jet, reader: Reader) -> Floats:
    return _sort_particles(reader.real_particles(jet.block.particles[jet.row]))


def _sort_particles(particles: Floats) -> Floats:
    """Sort a jet, so that it is the same example in the same split however it was ordered or padded."""
    return particles[np.lexsort(particles.T[::-1])] + 0.0  # The sum turns -0.0 into 0.0.

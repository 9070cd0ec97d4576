"""What is wrong with a set of jets as a whole, or looks wrong."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainshed.classification.labels import check_classes
from trainshed.errors import InputError, some_of
from trainshed.events import Caution, emit
from trainshed.jets.reading import Jet
from trainshed.jets.settings import Data
from trainshed.jets.standalone.particles import (
    MAX_AZIMUTH,
    SPECIES,
    Floats,
    Reader,
    jets_at_once,
    not_radians,
)
from trainshed.records import Split
from trainshed.splits import check_splits

SAMPLE = 1000  # Jets.
NEARLY_A_TURN = (6.1, 6.3)


def with_particles(jets: list[Jet], data: Data) -> list[Jet]:
    """A model gives no answer to a jet without any, so it is neither trained nor scored on one."""
    empty = [jet.name for jet in jets if not jet.count]
    if empty and len(empty) == len(jets):
        raise InputError(
            f"No jet of {jets[0].block.name} has a particle: "
            f"all are NaN or equal data.pad_value={data.pad_value:g}."
        )
    if empty:
        emit(Caution(f"{len(empty):,} jet(s) have no particles, and are left out: {some_of(empty)}."))
    return [jet for jet in jets if jet.count]


def check_radians(jets: NDArray[Any], name: str, reader: Reader) -> None:
    """Refuse a whole array in degrees: on its own, a jet that lies near 0 degrees would pass for radians."""
    if reader.features != "jet":
        return
    pt, _, azimuth = _sample(jets, reader).T[:3]
    # Wrong padding and infinities have messages of their own.
    is_beyond = (np.abs(azimuth) > MAX_AZIMUTH) & np.isfinite(azimuth) & (pt > 0) & (pt != azimuth)
    if is_beyond.any(axis=0).mean() > 0.5:
        raise InputError(f"{name} {not_radians(azimuth[is_beyond])}")


def _sample(jets: NDArray[Any], reader: Reader) -> NDArray[Any]:
    return jets[:: max(1, len(jets) // jets_at_once(jets.shape[1], reader.columns, SAMPLE))]


def doubt_padding(jets: NDArray[Any], name: str, reader: Reader) -> None:
    """Jets of one length need none. But it may have another value, or lie along another axis."""
    sample = _sample(jets, reader)
    if not len(sample) or not reader.is_real(sample).all():
        return
    lasts, counts = np.unique(sample[:, -1], axis=0, return_counts=True)
    filler = lasts[counts.argmax()]
    if _looks_like_padding(~reader.is_real(sample.swapaxes(1, 2))):
        emit(
            Caution(
                f"{name} has the shape {jets.shape} and seems padded along its last axis, which is read as "
                "the features. If that holds the particles, save it with .swapaxes(1, 2)."
            )
        )
    elif _looks_like_padding((sample == filler).all(axis=-1)):
        values = [f"{value:g}" for value in filler.tolist()]
        other_way = f", or train with data.pad_value={values[0]}" * (len(set(values)) == 1)
        emit(
            Caution(
                f"Many jets of {name} end in runs of the particle ({', '.join(values)}), which are read as "
                f"real, since data.pad_value is {reader.pad_value:g}. If they are padding, "
                f"set all of their features to {reader.pad_value:g}{other_way}."
            )
        )


def _looks_like_padding(is_filler: NDArray[np.bool_]) -> bool:
    """Many jets have it, only at their ends, and in runs of several lengths."""
    runs = is_filler.sum(axis=1)
    is_common = np.count_nonzero(runs) > max(1, len(runs) / 10)
    return bool(is_common and len(set(runs) - {0}) > 1 and (is_filler[:, 1:] >= is_filler[:, :-1]).all())


def check_jets(splits: dict[Split, list[Jet]], classes: list[str], reader: Reader, data: Data) -> None:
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
        sample = splits["train"][
            : jets_at_once(max(jet.count for jet in splits["train"]), reader.columns, SAMPLE)
        ]
        _doubt_columns(
            np.concatenate([reader.real_particles(jet.block.particles[jet.row]) for jet in sample])
        )


def _doubt_columns(particles: Floats) -> None:
    order = "data.features=jet takes pT, rapidity, azimuth and PDG id, in that order."
    rapidity, azimuth = np.ptp(particles[:, 1:3], axis=0)
    if rapidity > NEARLY_A_TURN[0] > azimuth and (rapidity < NEARLY_A_TURN[1] or particles[:, 1].min() > -1):
        emit(Caution(f"The second column goes all around a circle, and the third does not. {order}"))
    if particles.shape[1] > 3 and np.isin(np.abs(particles[:, 3]), np.concatenate(SPECIES)).mean() < 0.5:
        emit(Caution(f"Most values in the fourth column are no common particle's PDG id. {order}"))

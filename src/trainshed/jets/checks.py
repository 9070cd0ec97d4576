"""What is wrong with a set of jets as a whole, or looks wrong."""

import numpy as np

from trainshed.classification.labels import check_classes
from trainshed.errors import InputError, some_of
from trainshed.events import Caution, emit
from trainshed.jets.layout import Jet
from trainshed.jets.settings import Data
from trainshed.jets.standalone.particles import SPECIES, Floats, Reader
from trainshed.records import Split
from trainshed.splits import check_splits

SAMPLE = 1000  # Jets.
NEARLY_A_TURN = (6.1, 6.3)


def check_jets(splits: dict[Split, list[Jet]], classes: list[str], reader: Reader, data: Data) -> None:
    check_splits(splits, data)
    present = {split: {jet.label for jet in jets if jet.weight} for split, jets in splits.items()}
    for split, jets in splits.items():
        if jets and len(present[split]) < 2:
            raise InputError(
                f"The {len(jets):,} jet(s) of the {split} split are all of one class, or weigh nothing, "
                "and an AUC needs two classes. Add jets, or raise that split's share or limit."
            )
    check_classes(classes, present)
    sample = [jet for jet in splits["train"] if jet.count][:SAMPLE]
    if not sample:
        raise InputError(f"No training jet has a particle: all equal data.pad_value={data.pad_value:g}.")
    if empty := [jet.name for jets in splits.values() for jet in jets if not jet.count]:
        emit(Caution(f"{len(empty):,} jet(s) have no particles, and all get one answer: {some_of(empty)}."))
    if reader.features == "jet":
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

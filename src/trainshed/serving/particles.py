"""Turns raw, padded particles into the network's input. Training and serving share it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Counts = NDArray[np.int32]

# By PDG id: photon, electron, muon, charged pion, charged kaon, neutral kaon, proton, neutron.
SPECIES = ((22,), (11,), (13,), (211,), (321,), (130, 310, 311), (2212,), (2112,))
COMMON_PADDING = (0, -1, -9, -99, -999, -9999)
GENERIC_HINT = "If the columns are not pT, rapidity, azimuth and PDG id, use data.features=generic."
MAX_AZIMUTH = 3 * np.pi  # A jet's axis is within a turn of 0, and a particle within half a turn of the axis.
MAX_CHUNK_VALUES = 2**20  # Each value of a padded array takes some fifty bytes to process.


class BadJet(ValueError):
    def __init__(self, row: int, cause: str) -> None:
        super().__init__(f"Jet {row} {cause}")
        self.row, self.cause = row, cause


@dataclass(frozen=True)
class Reader:
    """Strips the padding from jets, checks them, and encodes their particles as features."""

    features: str  # "jet" or "generic".
    pad_value: float
    columns: int

    @property
    def first_standardised(self) -> int:
        """The index from which the encoded features are the file's own columns."""
        if self.features == "generic":
            return 0
        return 3 if self.columns == 3 else 3 + len(SPECIES) + 2

    def pad(self, jets: list[Any]) -> NDArray[np.float32]:
        arrays = []
        for row, jet in enumerate(jets):
            try:
                arrays.append(_as_float32(list(jet) or np.empty((0, self.columns))))
            except (TypeError, ValueError, OverflowError):
                raise BadJet(row, f"should be a list of particles, each of {self.columns} numbers.") from None
            if (shape := arrays[-1].shape)[1:] != (self.columns,):
                raise BadJet(row, f"should have the shape (particles, {self.columns}), but has {shape}.")
        padded = np.full((len(arrays), max(map(len, arrays)), self.columns), self.pad_value, np.float32)
        for slot, array in zip(padded, arrays, strict=True):
            slot[: len(array)] = array
        return padded

    def preprocess(self, jets: list[Any]) -> tuple[NDArray[np.float32], Counts]:
        """Return the features of all real particles, jet after jet, and how many each jet has."""
        particles, counts = self.strip(self.pad(jets))
        if not counts.all():
            raise BadJet(int(counts.argmin()), "has no particles, only padding or NaN.")
        return self.encode(particles, counts).astype(np.float32), counts

    def strip(self, padded: NDArray[Any]) -> tuple[Floats, Counts]:
        """Drop the padding. Return the real particles, jet after jet, and how many each jet has."""
        particles, counts = self.real_particles(padded), self.is_real(padded).sum(axis=1, dtype=np.int32)
        self._check(particles, counts)
        return particles, counts

    def real_particles(self, padded: NDArray[Any]) -> Floats:
        return _as_float32(padded[self.is_real(padded)]).astype(np.float64)

    def is_real(self, padded: NDArray[Any]) -> NDArray[np.bool_]:
        """Mask the padding. An all-NaN particle is padding too: pandas and Awkward Array fill gaps so."""
        values = _as_float32(padded)
        return np.asarray(
            (values != np.float32(self.pad_value)).any(axis=-1) & ~np.isnan(values).all(axis=-1)
        )

    def encode(self, particles: Floats, counts: Counts) -> Floats:
        """Return each particle's pT fraction, angles from the jet's axis, species and further columns."""
        if self.features == "generic":
            return particles
        jet = np.repeat(np.arange(len(counts)), counts)

        def total(values: Floats) -> Floats:
            return np.asarray(np.bincount(jet, values, len(counts))[jet], np.float64)

        pt, rapidity, azimuth = particles.T[:3]
        fraction = pt / total(pt)
        # Angles are averaged around the jet's own direction, so one that lies across the seam stays whole.
        direction = np.arctan2(total(fraction * np.sin(azimuth)), total(fraction * np.cos(azimuth)))
        offset = (azimuth - direction + np.pi) % (2 * np.pi) - np.pi
        columns = [fraction, rapidity - total(fraction * rapidity), offset - total(fraction * offset)]
        if self.columns > 3:
            kinds = [np.isin(np.abs(particles[:, 3]), ids) for ids in SPECIES]
            columns += [*kinds, ~np.any(kinds, axis=0), particles[:, 3] < 0, *particles.T[4:]]
        return np.stack(columns, axis=1)

    def _check(self, particles: Floats, counts: Counts) -> None:
        def refuse(wrong: Any, cause: str) -> None:
            if wrong.any():
                raise BadJet(int(np.searchsorted(counts.cumsum(), wrong.argmax(), side="right")), cause)

        refuse(
            ~np.isfinite(particles).all(axis=1),
            "holds NaN, infinity or a number too large for float32. "
            f"If that is padding, set all of the particle's features to {self.pad_value:g}.",
        )
        first, is_constant = particles[:, 0], (particles == particles[:, :1]).all(axis=1)
        # No azimuth is beyond a full turn, so a constant particle of such a value is padding.
        beyond = first[is_constant & (np.abs(first) > 2 * np.pi)][:1] if self.features == "jet" else ()
        for value in (*COMMON_PADDING, *beyond) if self.columns > 1 else ():
            constant = is_constant & (first == value)
            # One such particle can be real, where features are small whole numbers. Long runs are not.
            if self.features == "jet" or constant.sum() > max(1, len(particles) / 10):
                refuse(constant, f"is padded with {value:g}, but data.pad_value is {self.pad_value:g}.")
        if self.features == "jet":
            refuse(particles[:, 0] <= 0, f"has a particle whose pT is not above 0. {GENERIC_HINT}")
            if self.columns > 3:
                refuse(
                    particles[:, 3] % 1 != 0,
                    f"has a particle whose id is not a whole number, as a raw PDG id is. {GENERIC_HINT}",
                )
            if (is_beyond := np.abs(particles[:, 2]) > MAX_AZIMUTH).any():
                refuse(is_beyond, describe_bad_azimuths(particles[is_beyond, 2]))


def jets_per_chunk(particles: int, columns: int, max_jets: int) -> int:
    """Return how many jets to process together: fewer if they are long, as point clouds are."""
    return max(1, min(max_jets, MAX_CHUNK_VALUES // max(1, particles * columns)))


def describe_bad_azimuths(azimuths: NDArray[Any]) -> str:
    """Say what is wrong with azimuths beyond MAX_AZIMUTH."""
    cause = f"has an azimuth of {azimuths[0]:.4g}, which is not in radians"
    if np.abs(azimuths).max() > np.degrees(MAX_AZIMUTH):
        return f"{cause}. {GENERIC_HINT}"
    return f"{cause} and looks like degrees. Convert the third column with numpy.radians. {GENERIC_HINT}"


def _as_float32(values: Any) -> NDArray[np.float32]:
    """Round to float32, so that a jet is the same in a file of either precision."""
    with np.errstate(over="ignore"):  # What becomes infinite is refused, with its row.
        return np.asarray(values, np.float32)

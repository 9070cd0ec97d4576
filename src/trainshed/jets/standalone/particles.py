"""From raw, padded particles to the network's input. Training and prediction both use this."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Counts = NDArray[np.int32]

# By PDG id: photon, electron, muon, charged pion, charged kaon, neutral kaon, proton, neutron.
SPECIES = ((22,), (11,), (13,), (211,), (321,), (130, 310, 311), (2212,), (2112,))
COMMON_PADDING = (0, -1, -9, -99, -999, -9999)


class BadJet(ValueError):
    def __init__(self, row: int, cause: str) -> None:
        super().__init__(f"Jet {row} {cause}")
        self.row, self.cause = row, cause


@dataclass(frozen=True)
class Reader:
    features: str  # "jet" or "generic".
    pad_value: float
    columns: int

    @property
    def first_standardised(self) -> int:
        """Of the encoded features: from here on they are the file's own columns."""
        if self.features == "generic":
            return 0
        return 3 if self.columns == 3 else 3 + len(SPECIES) + 2

    def pad(self, jets: list[Any]) -> NDArray[np.float32]:
        arrays = []
        for row, jet in enumerate(jets):
            try:
                arrays.append(np.array(list(jet) or np.empty((0, self.columns)), np.float32))
            except (TypeError, ValueError):
                raise BadJet(row, f"should be a list of particles, each of {self.columns} numbers.") from None
            if (shape := arrays[-1].shape)[1:] != (self.columns,):
                raise BadJet(row, f"should have the shape (particles, {self.columns}), but has {shape}.")
        padded = np.full((len(arrays), max(map(len, arrays)), self.columns), self.pad_value, np.float32)
        for room, array in zip(padded, arrays, strict=True):
            room[: len(array)] = array
        return padded

    def strip(self, padded: NDArray[Any]) -> tuple[Floats, Counts]:
        """The real particles of all jets, one after another, and how many each jet has."""
        particles, counts = self.real_particles(padded), self._is_real(padded).sum(axis=1, dtype=np.int32)
        self._check(particles, counts)
        return particles, counts

    def real_particles(self, padded: NDArray[Any]) -> Floats:
        # Through float32, so that the same jets are the same in a file of either precision.
        return np.asarray(padded[self._is_real(padded)].astype(np.float32), np.float64)

    def encode(self, particles: Floats, counts: Counts) -> Floats:
        if self.features == "generic":
            return particles
        jet = np.repeat(np.arange(len(counts)), counts)

        def total(values: Floats) -> Floats:
            return np.asarray(np.bincount(jet, values, len(counts))[jet], np.float64)

        pt, rapidity, azimuth = particles.T[:3]
        share = pt / total(pt)
        # Angles are averaged around the jet's own direction, so one that lies across the seam stays whole.
        direction = np.arctan2(total(share * np.sin(azimuth)), total(share * np.cos(azimuth)))
        turn = (azimuth - direction + np.pi) % (2 * np.pi) - np.pi
        columns = [share, rapidity - total(share * rapidity), turn - total(share * turn)]
        if self.columns > 3:
            kinds = [np.isin(np.abs(particles[:, 3]), ids) for ids in SPECIES]
            columns += [*kinds, ~np.any(kinds, axis=0), particles[:, 3] < 0, *particles.T[4:]]
        return np.stack(columns, axis=1)

    def _is_real(self, padded: NDArray[Any]) -> NDArray[np.bool_]:
        return np.asarray((padded.astype(np.float32) != np.float32(self.pad_value)).any(axis=-1))

    def _check(self, particles: Floats, counts: Counts) -> None:
        def refuse(wrong: Any, cause: str) -> None:
            if wrong.any():
                raise BadJet(int(np.searchsorted(counts.cumsum(), wrong.argmax(), side="right")), cause)

        refuse(
            ~np.isfinite(particles).all(axis=1),
            f"holds NaN or infinity. If that is padding, replace it by {self.pad_value:g}.",
        )
        for value in COMMON_PADDING if self.columns > 1 else ():
            constant = (particles == value).all(axis=1)
            # One such particle can be real, where features are small whole numbers. Long runs are not.
            if self.features == "jet" or constant.sum() > len(particles) / 10:
                refuse(constant, f"is padded with {value}, but data.pad_value is {self.pad_value:g}.")
        if self.features == "jet":
            other = "If the columns are not pT, rapidity, azimuth and PDG id, use data.features=generic."
            refuse(particles[:, 0] <= 0, f"has a particle whose pT is not above 0. {other}")
            if self.columns > 3:
                refuse(
                    particles[:, 3] % 1 != 0,
                    f"has a particle whose id is not a whole number, as a raw PDG id is. {other}",
                )

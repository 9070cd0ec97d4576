"""Which column of a table plays which role: the one that `data.columns` names, or the only one that fits."""

import functools
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from trainshed.errors import InputError, some_of


@functools.lru_cache(1024)
def plain(column: str) -> str:
    """Spell a name such as `File Name` or `fileName` as file_name."""
    return re.sub(r"[\W_]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", column)).strip("_").lower()


@dataclass(frozen=True, eq=False)
class Columns:
    names: Mapping[str, Sequence[str]]  # For each role, what else its column is commonly called.
    required: Sequence[str]
    given: Mapping[str, str] = field(default_factory=dict)  # `data.columns`. An empty name means no column.
    settable: Sequence[str] = ()  # The roles for which a message can offer `data.columns`.

    def fitting(self, role: str, header: Iterable[str]) -> list[str]:
        """Return the columns that could play a role, by their names."""
        columns = list(header)
        if (given := self.given.get(role)) is not None:
            return self.called(given, columns)
        usual = {role, *self.names.get(role, ())}.difference(map(plain, self.given.values()))
        return [column for column in columns if plain(column) in usual]

    @staticmethod
    def called(name: str, columns: Sequence[str]) -> list[str]:
        """Return the columns of a name, in any spelling if none has it exactly."""
        exact = [column for column in columns if name and column == name]
        letters = plain(name).replace("_", "")
        return exact or [
            column for column in columns if letters and plain(column).replace("_", "") == letters
        ]

    def only(self, role: str, fitting: Sequence[str], where: str) -> str | None:
        """Return the one column that fits, or None. Several are refused."""
        if len(fitting) > 1:
            way_out = f"Set data.columns.{role} to one of them." if role in self.settable else "Keep one."
            raise InputError(
                f"{where} has {_listed(fitting, ' and ')}, and each could be the {role}. {way_out}"
            )
        return next(iter(fitting), None)

    def pick(self, row: Mapping[str, Any], where: str) -> dict[str, Any]:
        """Return a row's cells by role."""
        return {
            role: row[fitting[0] if len(fitting) == 1 else str(self.only(role, fitting, where))]
            for role, fitting in _fitting_each(self, tuple(row))
        }

    def unused(self, header: Iterable[str]) -> list[str]:
        """Return the columns that play no role."""
        columns = tuple(header)
        used = {column for _, fitting in _fitting_each(self, columns) for column in fitting}
        return [column for column in columns if column not in used]

    def missing(self, role: str, header: Iterable[str], where: str) -> InputError:
        has = f"It has: {_listed(header, ', ') or 'nothing'}."
        if given := self.given.get(role):
            return InputError(f"{where} has no column {given}, which data.columns.{role} names. {has}")
        way_out = f"Set data.columns.{role} to" if role in self.settable else f"Give the name {role} to"
        return InputError(f"{where} has no {role}. {has} {way_out} the column that holds it.")


@functools.lru_cache(64)
def _fitting_each(columns: Columns, header: tuple[str, ...]) -> list[tuple[str, list[str]]]:
    return [(role, fitting) for role in columns.names if (fitting := columns.fitting(role, header))]


def _listed(columns: Iterable[str], between: str) -> str:
    return some_of((column.strip()[:40] or '""' for column in columns), 20, between)

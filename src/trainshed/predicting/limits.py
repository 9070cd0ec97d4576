"""The limits of `trainshed predict`. It takes no overrides, so the environment stands in for them."""

import os

from pydantic import PositiveFloat, TypeAdapter, ValidationError

from trainshed.errors import InputError
from trainshed.formats.limits import Limits

VARIABLE = "TRAINSHED_MAX_ARRAY_GB"


class _LimitsOfPredict(Limits):
    def check_array(self, name: str, size: int) -> None:
        try:
            super().check_array(name, size)
        except InputError as error:
            raise InputError(f"{error} For predict, set {VARIABLE}.") from None


def limits_in_force() -> Limits:
    given = os.environ.get(VARIABLE) or Limits.max_array_gb
    try:
        return _LimitsOfPredict(max_array_gb=TypeAdapter(PositiveFloat).validate_python(given))
    except ValidationError:
        raise InputError(f"{VARIABLE}={given} should be a number above 0.") from None

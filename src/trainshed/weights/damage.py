"""One wording for files that are not what they should be."""

from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter, ValidationError

from trainshed.errors import InputError
from trainshed.formats.text import read_text

POINTER = b"version https://git-lfs"
Form = TypeVar("Form")


def damaged(path: Path, cause: str) -> InputError:
    """A clone that was made without Git LFS fails in many ways, and has one remedy."""
    files = sorted(path.rglob("*")) if path.is_dir() else [path]
    if pointer := next(filter(_is_a_pointer, files), None):
        return InputError(f"{pointer} is a Git LFS pointer, and not the file itself. Run `git lfs pull`.")
    return InputError(f"{path} is damaged or incomplete: {cause.rstrip('.')}. Copy or save it again.")


def read_as(form: type[Form], path: Path) -> Form:
    """A JSON file, checked against a type."""
    try:
        return TypeAdapter(form).validate_json(read_text(path, str(path)))
    except ValidationError as error:
        raise damaged(path, first_fault(error)) from None
    except InputError:
        raise damaged(path, "it is not UTF-8 text") from None


def first_fault(error: ValidationError) -> str:
    fault = error.errors()[0]
    return " at ".join(filter(None, [fault["msg"], ".".join(map(str, fault["loc"]))]))


def _is_a_pointer(path: Path) -> bool:
    return path.is_file() and path.stat().st_size < 1024 and path.read_bytes().startswith(POINTER)

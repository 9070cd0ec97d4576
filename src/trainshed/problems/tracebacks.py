"""Shows an exception in a user's code as their own traceback, without trainshed's frames."""

import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from trainshed.cache.dependencies import is_user_code, tracing_paths
from trainshed.errors import InputError, Pruned, RunError

OUR_FILES = re.compile(
    rf"{re.escape(str(Path(__file__).parents[1]))}/|.*/predictor_[0-9a-f]{{16}}/|<frozen importlib"
)
CARRIED = re.compile(r"""(?<=["'])[^"'\n]*/served/code/""")  # Where a model keeps its copy of the code.


@contextmanager
def running_user_code(traced: bool = True) -> Iterator[None]:
    """Turn an exception in a user's code into a message. `traced` records the paths that it passes on."""
    try:
        with tracing_paths() if traced else nullcontext():
            yield
    except (InputError, RunError, Pruned):
        raise
    except (Exception, SystemExit) as error:
        if getattr(error, "is_the_models_fault", False):  # Its class belongs to the model's own code.
            raise InputError(str(error)) from error
        if not (text := user_traceback(error)):
            raise
        if isinstance(error, FileNotFoundError) and "/served/code/" in str(error):
            text += "\nOnly modules travel with a model. Let `fit` copy other files into run.model_dir."
        raise RunError(f"Your code failed.\n{text}") from error


def user_traceback(error: BaseException) -> str:
    """Format the traceback from its first frame in a user's code on. It is empty if there is none."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    is_theirs = [is_user_code(frame) and not OUR_FILES.match(frame.f_code.co_filename) for frame in frames]
    if not any(is_theirs):
        return ""
    shown = traceback.TracebackException.from_exception(error)
    del shown.stack[: is_theirs.index(True)]
    each: traceback.TracebackException | None = shown
    while each:
        each.stack[:] = [frame for frame in each.stack if not OUR_FILES.match(frame.filename)]
        each = each.__cause__ or each.__context__
    return CARRIED.sub("", re.sub(r"\x1b\[\d*m", "", "".join(shown.format()))).rstrip()

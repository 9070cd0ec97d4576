"""`trainshed init`: writes a small project that runs as it is."""

import shlex
import shutil
from argparse import Namespace
from pathlib import Path

from trainshed.data.locations import expand_home
from trainshed.errors import InputError, list_some
from trainshed.formatting import printable

STARTER = Path(__file__).with_name("starter")  # A link to examples/churn.
COMMAND = "trainshed run train/churn --config-dir conf"
PURPOSES = {
    "churn.py": "your code: `fit` and `load`",
    "customers.csv": "made-up data",
    "conf/recipe/train/churn.yaml": "the recipe, which names both",
    "conf/recipe/search/churn.yaml": "a hyperparameter search over it",
    "conf/schedule/churn-nightly.yaml": "a nightly schedule, switched off",
}


def init_command(options: Namespace) -> None:
    folder = expand_home(options.folder)
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Name a folder.")
    if taken := [name for name in PURPOSES if (folder / name).exists() or (folder / name).is_symlink()]:
        raise InputError(
            f"{folder} already has {list_some(taken)}, so nothing was written. Name another folder."
        )
    for name in PURPOSES:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(STARTER / name, folder / name)
    print(f"Wrote in {printable(str(folder))}:")
    print(*(f"  {name:34}{purpose}" for name, purpose in PURPOSES.items()), sep="\n")
    print(f"\nTo run it:\n  cd {printable(shlex.quote(str(folder)))} && {COMMAND}")

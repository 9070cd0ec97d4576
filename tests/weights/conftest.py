import shutil

import pytest
from filelock import FileLock

from orbax_writer import write_checkpoints


@pytest.fixture(scope="session")
def written(tmp_path_factory, worker_id):
    """Not to be changed. xdist's processes share it."""
    base = tmp_path_factory.getbasetemp()
    root = (base if worker_id == "master" else base.parent) / "orbax"
    with FileLock(root.with_suffix(".lock")):
        if not root.exists():
            write_checkpoints(tmp_path_factory.mktemp("writing")).rename(root)
    return root


@pytest.fixture
def copy(written, tmp_path):
    return lambda name: shutil.copytree(written / name, tmp_path / name)

import shutil

import pytest

from orbax_writer import write_checkpoints


@pytest.fixture(scope="session")
def written(make_once):
    """Not to be changed. xdist's processes share it."""
    return make_once("orbax", write_checkpoints)


@pytest.fixture
def copy(written, tmp_path):
    return lambda name: shutil.copytree(written / name, tmp_path / name)

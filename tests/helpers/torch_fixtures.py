"""Fixtures for the tests that run PyTorch with no flow around it. Their conftest.py imports all of them."""

from contextlib import closing

import pytest

from support import prepared_by
from trainshed.errors import RunError
from trainshed.problems.qa.settings import Data
from trainshed.weights.pretrained import pin_transformer
from trainshed.workers.group import Workers

__all__ = ["framework", "on_the_hub", "prepare", "scratch", "tiny_bert", "worker"]


@pytest.fixture(scope="module")
def framework():
    return "torch"


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    """With a home for the fixtures that outlast one test."""
    folder = tmp_path_factory.mktemp("qa")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRAINSHED_HOME", str(folder / "home"))
        patch.setenv("OMP_NUM_THREADS", "1")  # Threads that wait for each other crawl beside other tests.
        yield folder


@pytest.fixture(scope="module")
def worker(scratch, slow_setup):
    with closing(Workers(scratch / "worker.log")) as workers:
        yield workers.any()


@pytest.fixture(scope="module")
def tiny_bert(scratch, worker):
    worker.call("on_torch:make_encoder", folder=scratch / "bert")
    return pin_transformer(str(scratch / "bert"))


@pytest.fixture(scope="module")
def prepare(scratch, worker, tiny_bert):
    def prepare(source, pretrained=tiny_bert, **settings):
        def on_worker(files, data, out):
            return worker.call(
                "trainshed.problems.qa.data:prepare", files=files, data=data, out=out, pretrained=pretrained
            )

        data = Data(
            **{"problem": "trainshed.qa", "source": str(source), "window": 40, "stride": 12, **settings}
        )
        return prepared_by(on_worker, data, scratch)

    return prepare


@pytest.fixture(scope="module")
def on_the_hub(slow_setup):
    def on_the_hub(name):
        try:
            return pin_transformer(name)
        except RunError:
            pytest.skip("needs the Hugging Face Hub")

    return on_the_hub

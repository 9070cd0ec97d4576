"""Runs the download task with the real cache, and no flow around it."""

import hashlib
import io
import tarfile
from types import SimpleNamespace

from trainshed.data.sources.fetch import open_source
from trainshed.problems.images.settings import Data
from trainshed.records import REPORT
from trainshed.runtime.task import Job, using
from trainshed.tasks.download import download


def two_files():
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        for name in ("a/1.png", "b/2.png"):
            tar.addfile(tarfile.TarInfo(name))
    return packed.getvalue()


WHOLE = two_files()
CHECKSUM = hashlib.sha256(WHOLE).hexdigest()


def stored(task, *arguments):
    entry = task.entry(*arguments)
    with entry.staging() as out, using(SimpleNamespace(refresh=True)):
        (out / REPORT).mkdir()
        record = task.function(Job(out, entry.checkpoints, None, None), *arguments)
        entry.commit(out, {})
    return record.model_copy(update={"entry": entry.name})


def downloaded(source, **settings):
    data = Data(source=source, **settings)
    return open_source(stored(download, data), data)


def content(source, **settings):
    files = downloaded(source, **settings)["source"]
    found = {name: (files.root / name).read_bytes() for name in files.digests}
    assert files.digests == {name: hashlib.sha256(each).hexdigest() for name, each in found.items()}
    return found

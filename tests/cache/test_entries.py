import os

import pytest

from trainshed.cache import digests
from trainshed.cache.entries import Entry, digest_output, file_digests
from trainshed.events import Progress


@pytest.fixture
def entry():
    entry = Entry("prepare", {"setting size": "8"})
    with entry.staging() as out:
        (out / "data").write_text("pixels")
        entry.commit(out, {"rows": 3})
    return entry


def test_an_entry_is_found_only_by_its_own_task_and_key(entry):
    assert Entry("prepare", {"setting size": "8"}).read() == {"rows": 3}
    assert Entry("prepare", {"setting size": "9"}).read() is None
    assert Entry("train", {"setting size": "8"}).read() is None


def test_a_file_that_was_only_touched_is_read_again_once(entry, heard):
    os.utime(entry.folder / "data", (0, 0))
    heard.clear()
    assert [entry.read(), entry.read()] == [{"rows": 3}] * 2
    assert heard == [Progress("checking files", 1, 1)]


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("data", lambda text: text.upper()),
        ("entry.json", lambda text: text[:-5]),
        ("entry.json", lambda text: text.replace('"rows": 3', '"rows": 4')),
        ("entry.json", lambda text: text.replace('"files"', '"fills"')),
    ],
)
def test_a_damaged_entry_is_a_miss(entry, name, damage):
    file = entry.folder / name
    file.write_text(damage(file.read_text()))
    os.utime(file, (0, 0))
    assert entry.read() is None


def test_a_failed_attempt_leaves_the_stored_entry_alone(entry):
    with pytest.raises(OSError, match="disk full"), entry.staging() as out:
        (out / "data").write_text("pix")
        raise OSError("disk full")
    assert entry.read() == {"rows": 3}
    assert list(entry.folder.parent.iterdir()) == [entry.folder]


def test_a_file_is_read_once_until_it_changes_even_under_its_old_time_and_size(tmp_path, heard, monkeypatch):
    monkeypatch.setattr(digests, "MIN_FILE_AGE_NS", 0)
    file = tmp_path / "photo"
    file.write_text("before")
    first = digests.cached_digests(tmp_path, ["photo"])
    assert digests.cached_digests(tmp_path, ["photo"]) == first
    assert heard == [Progress("checking files", 1, 1)]

    old = file.stat()
    while file.stat().st_ctime_ns == old.st_ctime_ns:
        file.write_text("after!")
        os.utime(file, ns=(old.st_atime_ns, old.st_mtime_ns))
    assert digests.cached_digests(tmp_path, ["photo"]) == {"photo": digests.bytes_digest(b"after!")}


def test_a_commit_reads_a_finished_file_again_only_if_it_has_changed(heard):
    entry = Entry("prepare", {})
    with entry.staging() as out:
        for name in ("kept", "grown"):
            (out / name).write_text("pixels")
            assert digest_output(out / name) == digests.bytes_digest(b"pixels")
        (out / "grown").write_text("more pixels")
        heard.clear()
        entry.commit(out, {})
    assert len(heard) == 1
    assert file_digests(entry.folder) == {
        "kept": digests.bytes_digest(b"pixels"),
        "grown": digests.bytes_digest(b"more pixels"),
    }

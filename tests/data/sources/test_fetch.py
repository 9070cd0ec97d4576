import io
import os
import shutil
import tarfile
import tempfile
import zipfile
from pathlib import Path

import pytest

from support import write_files
from trainshed import InputError
from trainshed.cache.digests import file_digest
from trainshed.data.settings import DataSettings
from trainshed.data.sources.fetch import (
    check_paths_exist,
    fetch,
    location_digest,
    open_source,
    urls_are_unchanged,
)
from trainshed.events import Progress

FILES = {"cats/ä.png": b"one", "dogs/b.png": b"two"}


@pytest.fixture
def fetched(tmp_path):
    def fetched(source, **settings):
        data = DataSettings(source=source if isinstance(source, list) else str(source), **settings)
        check_paths_exist(data)
        for location in data.locations()["source"]:
            location_digest(location)
        out = tempfile.mkdtemp(dir=tmp_path)
        files = open_source(fetch(data, Path(out)).model_copy(update={"entry": out}), data)["source"]
        return {name: (files.root / name).read_bytes() for name in files.digests}

    return fetched


@pytest.fixture
def folder(tmp_path):
    litter = [
        ".DS_Store",
        "cats/Thumbs.db",
        "cats/._ä.png",
        "__MACOSX/x.png",
        "dogs/.ipynb_checkpoints/b.png",
    ]
    write_files(tmp_path / "pets", FILES | dict.fromkeys(litter, b"litter"))
    return tmp_path / "pets"


@pytest.fixture
def archive(folder, web):
    return Path(shutil.make_archive(web.folder / "pets", "gztar", folder))


def test_a_folder_is_listed_without_litter_and_through_links(fetched, folder, tmp_path):
    (folder / "dogs").rename(tmp_path / "elsewhere")
    (folder / "dogs").symlink_to(tmp_path / "elsewhere")
    (folder / "cats" / "loop").symlink_to(folder)
    assert fetched(folder) == FILES


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "bztar", "xztar"])
def test_an_archive_gives_the_folders_files_whatever_its_name(fetched, folder, tmp_path, kind):
    archive = Path(shutil.make_archive(tmp_path / "packed", kind, folder))
    assert fetched(archive) == fetched(archive.rename(tmp_path / "download")) == FILES


def test_a_url_is_verified_and_shows_progress(fetched, archive, web, heard):
    assert fetched(f"{web.url}/{archive.name}", sha256=file_digest(archive).upper()) == FILES
    size = archive.stat().st_size
    assert Progress(f"downloading {archive.name}", size, size) in heard


@pytest.mark.slow
def test_a_failed_and_a_cut_download_are_retried(fetched, archive, web):
    web.faults = [503, "cut"]
    assert fetched(f"{web.url}/{archive.name}") == FILES
    assert web.downloads == 3


@pytest.mark.slow
def test_a_wrong_checksum_is_refused(fetched, archive, web):
    with pytest.raises(InputError, match=f"pets.tar.gz does not have the checksum {'0' * 64}"):
        fetched(f"{web.url}/{archive.name}#sha256={'0' * 64}")
    with pytest.raises(InputError, match=f"has the checksum {file_digest(archive)}, but data.sha256"):
        fetched(archive, sha256="0" * 64)


@pytest.mark.slow
def test_with_no_network_the_error_names_the_address_and_the_setting(fetched, web):
    web.shutdown()
    web.server_close()
    with pytest.raises(
        InputError, match=f"{web.url}/pets.tgz.*was not reached.*set data.source to a local copy"
    ):
        fetched(f"{web.url}/pets.tgz")


def test_a_url_without_a_checksum_is_checked_again_for_changes(archive, web, tmp_path):
    data = DataSettings(source=f"{web.url}/{archive.name}")
    source = fetch(data, tmp_path)
    assert (urls_are_unchanged(source, data), web.downloads) == (True, 1)
    date = archive.stat().st_mtime
    archive.write_bytes(archive.read_bytes() + b"\0")
    os.utime(archive, (date, date))
    assert not urls_are_unchanged(source, data)
    assert urls_are_unchanged(source, data.model_copy(update={"sha256": "0" * 64}))


def test_a_url_whose_server_tells_no_version_counts_as_changed(web, tmp_path):
    data = DataSettings(source=f"{web.url}/")  # A folder's listing has neither a date nor an ETag.
    assert not urls_are_unchanged(fetch(data, tmp_path), data)


def test_a_list_of_files_and_urls_lands_in_one_folder(fetched, web, tmp_path):
    write_files(tmp_path, {"www/images": b"1", "labels": b"2"})
    assert fetched([f"{web.url}/images", str(tmp_path / "labels")]) == {"images": b"1", "labels": b"2"}
    with pytest.raises(InputError, match="and so does an earlier item"):
        fetched([f"{web.url}/images", str(tmp_path / "www/images")])


def test_a_missing_path_offers_its_neighbour(fetched, folder):
    with pytest.raises(InputError, match=r"data.source=.*pet does not exist. Did you mean pets\?"):
        fetched(folder.with_name("pet"))


def test_a_broken_link_is_named(fetched, folder):
    (folder / "cats" / "gone.png").symlink_to("nowhere")
    with pytest.raises(InputError, match=r"gone\.png cannot be read"):
        fetched(folder)


@pytest.mark.parametrize("kind", ["zip", "gztar"])
@pytest.mark.parametrize("kept", [0, 0.5, 0.98])
def test_a_cut_archive_is_refused(fetched, folder, tmp_path, kind, kept):
    archive = Path(shutil.make_archive(tmp_path / "packed", kind, folder))
    archive.write_bytes(archive.read_bytes()[: int(kept * archive.stat().st_size)])
    with pytest.raises(InputError, match="cut short, damaged or not an archive"):
        fetched(archive)


def test_an_archive_cannot_reach_outside_its_folder(fetched, tmp_path):
    with zipfile.ZipFile(tmp_path / "up.zip", "w") as zipped:
        zipped.writestr("../escaped", "x")
    with pytest.raises(InputError, match="points outside the archive"):
        fetched(tmp_path / "up.zip")

    link = tarfile.TarInfo("link")
    link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path)
    with tarfile.open(tmp_path / "link.tar", "w") as tar:
        tar.addfile(link)
        tar.addfile(tarfile.TarInfo("link/escaped"), io.BytesIO())
    with pytest.raises(InputError, match="as a link to"):
        fetched(tmp_path / "link.tar")
    assert not list(tmp_path.rglob("escaped"))

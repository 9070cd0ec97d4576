"""Sources in an S3 bucket, through the task's own work and the real store."""

import functools
import hashlib
import io
import itertools
import os
import shutil
import sys
import time
import traceback
import uuid
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import boto3
import botocore.session
import numpy as np
import pytest
from botocore.exceptions import NoCredentialsError
from s3fs import S3FileSystem

from downloads import content, downloaded, stored
from s3 import OTHER_SERVER, environment, proxy_of, s3_server
from support import free_port, prepared, ran, warnings, write_classes, write_files
from trainshed import InputError
from trainshed.cache.gc import collect
from trainshed.credentials import redact
from trainshed.data.locations import PROVIDERS, normalize
from trainshed.data.settings import DataSettings
from trainshed.data.sources import mirrors
from trainshed.data.sources.buckets import explain_error
from trainshed.data.sources.fetch import check_paths_exist
from trainshed.errors import RunError
from trainshed.problems.images.settings import Data
from trainshed.tasks.download import download

PETS = {"cat/1.png": b"one", "cat/2.png": b"two", "dog/3.png": b"three"}
DENIED, BROKEN = (403, "AccessDenied"), (500, "InternalError")


@pytest.fixture(scope="module")
def server(slow_setup):
    with s3_server() as address, pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in environment(address, f"http://{address.hostname}:{address.port}").items():
            patch.setenv(name, value)
        # Else each client parses S3's description again, which is most of these tests' time.
        patch.setattr(botocore.session, "create_loader", functools.cache(botocore.session.create_loader))
        client = boto3.Session().client("s3")
        client.create_bucket(Bucket=(name := f"trainshed-{uuid.uuid4().hex[:12]}"))
        yield SimpleNamespace(address=address, client=client, bucket=name)


@pytest.fixture
def s3(server, monkeypatch):
    """A folder of its own in the bucket, at `s3.address`, which holds PETS."""
    folder = uuid.uuid4().hex[:8]

    def put(files, under="pets/"):
        for name, body in files.items():
            server.client.put_object(Bucket=server.bucket, Key=f"{folder}/{under}{name}", Body=body)
        return f"s3://{server.bucket}/{folder}/{under}"

    def take(kind):
        """The keys of the requests of that kind, since the last call."""
        keys = sorted(key.removeprefix(f"{folder}/pets/") for each, key in proxy.requests if each == kind)
        proxy.requests.clear()
        return keys

    with proxy_of(server.address) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
        monkeypatch.setattr(S3FileSystem, "retries", 1)
        proxy.put, proxy.take, proxy.address = put, take, put(PETS)
        proxy.delete = lambda name: server.client.delete_object(
            Bucket=server.bucket, Key=f"{folder}/pets/{name}"
        )
        yield proxy


def files_in(folder):
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in folder.rglob("*.*")}


def test_a_bucket_and_a_folder_give_the_same_prepared_data(s3, tmp_path):
    folder = write_classes(tmp_path / "photos", 5)
    write_files(
        folder, {"red/.DS_Store": "x", "__MACOSX/red/1.png": "x", "red/Thumbs.db": "x", "old/.keep": ""}
    )
    (folder / "empty").mkdir()
    address = s3.put(files_in(folder) | {"": b"", "empty/": b"", "red/": b"", "red_$folder$": b""}, "photos/")

    ours, theirs = downloaded(address)["source"], downloaded(str(folder))["source"]
    assert (ours.digests, ours.empty_folders) == (theirs.digests, ["empty", "old"])
    assert len(s3.take("GET")) == len(theirs.digests)
    shares = {"val_share": 0, "test_share": 0.4}
    assert prepared(address, tmp_path, **shares).digest == prepared(folder, tmp_path, **shares).digest


def test_only_what_has_changed_is_fetched_and_an_unchanged_bucket_costs_one_listing(s3):
    data = Data(source=s3.address)
    first = stored(download, data)
    s3.put({"cat/1.png": b"one"})  # The same bytes again.
    s3.put({"1.png": b"beside it"}, "pets-old/")
    s3.requests.clear()
    assert download.entry(data).read() is not None and not download.is_outdated(None, first, data)
    assert [kind for kind, _ in s3.requests] == ["list"]

    s3.put({"cat/2.png": b"TWO", "dog/4.png": b"four"})
    s3.delete("dog/3.png")
    assert download.entry(data).read() is None
    assert content(s3.address) == {"cat/1.png": b"one", "cat/2.png": b"TWO", "dog/4.png": b"four"}
    assert s3.take("GET") == ["cat/2.png", "dog/4.png"]
    assert (first.folder / "source/cat/2.png").read_bytes() == b"two"  # A run may still be reading it.
    assert (first.folder / "source/cat/1.png").samefile(download.entry(data).folder / "source/cat/1.png")


def test_gc_counts_shared_files_once_and_frees_them(s3, home):
    s3.put({"cat/large.png": bytes(10**6)})
    content(s3.address)
    s3.put({"dog/4.png": b"four"})
    content(s3.address)
    freed = collect(None, 0, dry_run=False).removed
    assert 10**6 < sum(each.size for each in freed) < 1.1 * 10**6
    assert not [file for file in (home / "cache").rglob("*") if file.is_file()]


def test_archives_arrays_tables_and_lists(s3, tmp_path):
    write_files(tmp_path / "more", {"dog/9.png": "nine"})
    shutil.make_archive(tmp_path / "more", "zip", tmp_path / "more")
    archive = (tmp_path / "more.zip").read_bytes()
    np.savez(arrays := io.BytesIO(), x=[1])
    top = s3.put({"more.zip": archive, "jets.npz": arrays.getvalue(), "l.csv": b"path,label\n"}, "")

    assert content([s3.address, f"{top}more.zip", f"{top}jets.npz"]) == PETS | {
        "dog/9.png": b"nine",
        "jets.npz": arrays.getvalue(),
    }
    opened = downloaded(s3.address, test_source=f"{top}more.zip", labels=f"{top}l.csv")
    assert opened["source"].table.read_bytes() == b"path,label\n"
    assert list(opened["test_source"].digests) == ["dog/9.png"]


def test_split_folders_in_a_list_stay_apart(s3):
    train, test = s3.put({"cat/1.png": b"1"}, "train/"), s3.put({"cat/2.png": b"2"}, "test/")
    assert list(content([train, test])) == ["test/cat/2.png", "train/cat/1.png"]


def test_a_table_of_images_is_told_to_bring_its_folder(s3):
    table = f"{s3.address}labels.csv"
    with pytest.raises(InputError, match=f"data.source={s3.address[:-1]} data.labels={table}$"):
        check_paths_exist(Data(source=table))
    check_paths_exist(DataSettings(source=table))  # Such as questions.
    with pytest.raises(InputError, match="is a folder; give the table"):
        downloaded(s3.address, labels=s3.address)


def test_a_checksum_is_held_and_then_spares_the_bucket(s3):
    address, checksum = f"{s3.address}cat/1.png", hashlib.sha256(b"one").hexdigest()
    with pytest.raises(InputError, match=f"has the checksum {checksum}"):
        content(address, sha256="0" * 64)
    with pytest.raises(InputError, match="is a folder"):
        content(s3.address, sha256=checksum)
    assert content(address, sha256=checksum) == {"1.png": b"one"}
    s3.requests.clear()
    assert download.entry(Data(source=f"{address}#sha256={checksum}")).read() is not None
    assert not s3.requests


def test_limits_are_checked_before_anything_is_fetched(s3, monkeypatch):
    for limit, value in {"max_files": 2, "max_unpacked_gb": 1e-8}.items():
        with pytest.raises(InputError, match=f"past data.{limit}"):
            content(s3.address, **{limit: value})
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=100, free=5))
    with pytest.raises(InputError, match="needs another 11 bytes of disk"):
        content(s3.address)
    assert s3.take("GET") == []


@pytest.mark.parametrize("fault", [DENIED, BROKEN, (404, "NoSuchKey"), "cut"])
def test_a_listing_that_fails_half_way_is_an_error(s3, monkeypatch, fault):
    call = S3FileSystem._call_s3
    monkeypatch.setattr(
        S3FileSystem, "_call_s3", lambda *arguments, **options: call(*arguments, **options, MaxKeys=2)
    )
    s3.before = lambda kind, key: fault if kind == "page" else None
    with pytest.raises(InputError, match="could not be listed"):
        download.entry(Data(source=s3.address))
    assert s3.take("page")


@pytest.mark.parametrize("fault", [BROKEN, "cut", "interrupt"])
def test_a_fetch_that_breaks_off_is_taken_up_where_it_stopped(s3, monkeypatch, fault):
    monkeypatch.setattr(mirrors, "THREADS", 1)
    s3.before = lambda kind, key: (BROKEN if fault == "interrupt" else fault) if "3.png" in key else None
    with monkeypatch.context() as patch, pytest.raises((InputError, KeyboardInterrupt)):
        if fault == "interrupt":

            def stop():
                if any("3.png" in key for _, key in s3.requests):
                    raise KeyboardInterrupt

            patch.setattr(mirrors, "check_cancelled", stop)
        content(s3.address)
    s3.before = lambda kind, key: None
    s3.requests.clear()
    assert content(s3.address) == PETS
    assert s3.take("GET") == ["dog/3.png"]


def test_objects_that_change_during_the_fetch_are_never_cached_as_what_was_listed(s3, monkeypatch):
    monkeypatch.setattr(mirrors, "THREADS", 1)
    data, downloads = Data(source=s3.address), itertools.count()

    def change(kind, key):
        if kind == "GET" and next(downloads) == 0:
            s3.put({"cat/1.png": b"ONE"})
            s3.delete("dog/3.png")

    s3.before = change
    source = stored(download, data)
    assert files_in(source.folder / "source") == {"cat/1.png": b"ONE", "cat/2.png": b"two"}
    s3.put(PETS)
    assert download.entry(data).folder == source.folder and download.is_outdated(None, source, data)
    assert content(s3.address) == PETS


def test_a_change_that_a_failed_fetch_saw_does_not_outlive_its_undoing(s3, monkeypatch):
    monkeypatch.setattr(mirrors, "THREADS", 1)

    def change_and_fail(kind, key):
        if key.endswith("1.png"):
            s3.put({"cat/1.png": b"ONE"})
        return BROKEN if key.endswith("3.png") else None

    s3.before = change_and_fail
    with pytest.raises(InputError):
        content(s3.address)
    s3.before = lambda kind, key: None
    time.sleep(1)  # S3's dates are whole seconds.
    s3.put({"cat/1.png": b"one"})
    assert content(s3.address) == PETS


def test_a_bucket_that_keeps_growing_is_fetched_and_an_object_that_keeps_changing_is_named(s3):
    count = itertools.count()
    s3.before = lambda kind, key: kind == "GET" and s3.put({f"new/{next(count)}.png": b"new"}) and None
    assert content(s3.address) == PETS
    s3.before = lambda kind, key: kind == "GET" and s3.put({"log.txt": b"%d" % next(count)}) and None
    s3.put({"log.txt": b"start"})
    with pytest.raises(RunError, match=r"did not deliver log\.txt as listed"):
        content(s3.address)


def test_a_damaged_copy_is_fetched_again(s3):
    (downloaded(s3.address)["source"].root / "cat/1.png").write_bytes(b"bad")
    s3.requests.clear()
    assert content(s3.address) == PETS
    assert s3.take("GET") == ["cat/1.png"]


def test_two_runs_at_once_fetch_each_object_once(s3):
    others = [s3.put({"cat/9.png": b"9"}, under) for under in ("a/", "b/")]
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(lambda other: content(s3.address, test_source=other), others)) == [PETS] * 2
    assert s3.take("GET").count("cat/1.png") == 1


def test_unusual_characters_are_kept(s3):
    odd = {f"cat/{name}.png": name.encode() for name in ("a b", "a+b", "a%20b", "a#b", "a?b", "[a]*", "猫")}
    s3.put(odd | {"cat/nothing.png": b""})
    assert content(s3.address) == PETS | odd | {"cat/nothing.png": b""}


@pytest.mark.skipif(bool(OTHER_SERVER), reason="other servers tidy such keys, or refuse them")
def test_odd_keys_write_nothing_outside_the_cache(s3, heard, home, tmp_path):
    s3.put(
        {"../../../../../up.png": b"x", "x" * 300: b"x", f"{tmp_path}/root.png": b"root", "dog//4.png": b"4"}
    )
    assert content(s3.address) == PETS | {f"{str(tmp_path)[1:]}/root.png": b"root", "dog/4.png": b"4"}
    assert "2 object(s)" in warnings(heard) and "up.png" in warnings(heard)
    assert list(tmp_path.iterdir()) == [home] and not list(home.rglob("up.png"))

    s3.put({"cat": b""})  # A folder's marker.
    assert "cat/1.png" in content(s3.address)
    s3.put({"cat": b"a file"})
    with pytest.raises(InputError, match="for a file and for a folder"):
        content(s3.address)
    s3.put({"dog/4.png": b"another"})
    with pytest.raises(InputError, match="are one name"):
        content(s3.address)


def test_each_failure_names_its_cause_and_no_credentials(s3, server, monkeypatch):
    def refusal(address=s3.address):
        with pytest.raises(InputError) as error:
            content(address)
        whole = "".join(traceback.format_exception(error.value))
        assert server.address.password not in whole and "Signature=" not in whole
        return str(error.value)

    assert "no such bucket" in refusal("s3://trainshed-no-such-bucket/pets")
    assert "holds no files" in refusal(f"{s3.address}ca")
    assert "not a pattern" in refusal(f"{s3.address}*.png")
    assert "but for folder markers and hidden" in refusal(s3.put({".keep": b"x"}, "hidden/"))
    if OTHER_SERVER:  # moto takes any.
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "the-wrong-secret")
    else:
        s3.before = lambda kind, key: (403, "SignatureDoesNotMatch")
    assert "credentials were refused (403 SignatureDoesNotMatch)" in refusal()
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")
    assert "the server was not reached" in refusal()
    assert "no credentials were found. Set AWS_" in explain_error(NoCredentialsError(), PROVIDERS["s3"])


def test_one_object_needs_no_right_to_list(s3):
    s3.before = lambda kind, key: DENIED if kind == "list" else None
    assert content(f"{s3.address}cat/1.png") == {"1.png": b"one"}


def test_offline_uses_the_last_download_only_while_the_bucket_is_unavailable(s3, heard):
    data = Data(source=s3.address, offline=True)
    s3.before = lambda kind, key: BROKEN
    with pytest.raises(InputError, match="finds no earlier download"):
        download.entry(data)
    s3.before = lambda kind, key: None
    source = stored(download, data)
    s3.put({"dog/4.png": b"four"})

    s3.before = lambda kind, key: BROKEN
    with pytest.raises(InputError, match=r"answered 500 InternalError.*set data\.offline=true"):
        content(s3.address)
    assert download.entry(data).folder == source.folder and "the last download is used" in warnings(heard)
    s3.before = lambda kind, key: BROKEN if kind == "GET" else None
    source = stored(download, data)
    assert files_in(source.folder / "source") == PETS and download.is_outdated(None, source, data)
    s3.before = lambda kind, key: None
    assert "dog/4.png" in content(s3.address, offline=True)


def test_a_flow_trains_from_a_bucket_after_a_dry_run_that_fetches_nothing(s3, server, project, home):
    source = f"data.source={s3.put(files_in(project.photos), 'photos/')}"
    assert "download" in ran(project.run(source, dry_run=True)) and s3.take("GET") == []
    assert "download" in (tasks := ran(project.run(source))) and "prepare" not in tasks
    s3.requests.clear()
    assert ran(project.run(source, dry_run=True)) == []
    assert [kind for kind, _ in s3.requests] == ["list"]
    secret = server.address.password.encode()
    assert not any(secret in file.read_bytes() for file in home.rglob("*") if file.is_file())


@pytest.mark.parametrize(("scheme", "extra"), [("s3", "s3"), ("gs", "gcs"), ("az", "azure")])
def test_a_missing_extra_is_named(scheme, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, PROVIDERS[scheme].package, None)
    with pytest.raises(InputError, match=rf"needs the {extra} extra.*'\.\[{extra}\]'"):
        check_paths_exist(Data(source=f"{scheme}://bucket/pets"))


def test_no_provider_is_in_a_cache_key(tmp_path):
    parts = " ".join(download.entry(Data(source=str(tmp_path))).parts)
    assert not any(
        f"library {name}" in parts for name in ("fsspec", "s3fs", "boto", "gcsfs", "adlfs", "hugg")
    )


@pytest.mark.parametrize(
    "typed", ["s3://", "s3://id:hush@b/a", "az://c/a?sig=hush", "s3://host:9000/b", "hf://me/model", "r2://b"]
)
def test_what_is_no_address_is_refused_and_not_repeated(typed):
    with pytest.raises(ValueError, match=r"should be like|is not supported; give s3://") as refusal:
        normalize(typed)
    assert "hush" not in str(refusal.value)


def test_azures_credentials_are_hidden(monkeypatch):
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_KEY", "first-secret")
    monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", "AccountName=a;AccountKey=second-secret==;X=y")
    assert redact("first-secret and second-secret==") == "*** and ***"

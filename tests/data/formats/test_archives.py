import gzip
import io
import random
import shutil
import stat
import tarfile
import tempfile
import unicodedata
import zipfile
from pathlib import Path

import pytest

from support import warnings
from trainshed import InputError
from trainshed.data.formats.archives import is_archive, unpack
from trainshed.data.formats.limits import Limits

FILES = {"cats/1.png": b"one" * 300, "dogs/2.png": b"two", "dogs/old/3.png": b""}


def soft(target):
    return tarfile.SYMTYPE, target


def hard(target):
    return tarfile.LNKTYPE, target


def tarred(members, mode="w"):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode=mode) as tar:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, tuple):
                (member.type, member.linkname), content = content, b""
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def zipped(members, compression=zipfile.ZIP_DEFLATED, **declared):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, content in members.items():
            item = zipfile.ZipInfo(name)
            if isinstance(content, tuple):
                item.external_attr, content = stat.S_IFLNK << 16, content[1]
            archive.writestr(item, content, compression)
            for field, value in declared.items():
                setattr(item, field, value)
    return packed.getvalue()


def zipped_with_unmarked_name(name):
    return zipped({"x" * len(name): b"1"}).replace(b"x" * len(name), name)


@pytest.fixture
def unpacked(tmp_path):
    def unpacked(content, **limits):
        (tmp_path / "packed").write_bytes(content)
        folder = Path(tempfile.mkdtemp(dir=tmp_path))
        try:
            unpack(tmp_path / "packed", folder, Limits(**limits))
            found = list(folder.rglob("*"))
            assert not any(path.is_symlink() for path in found)
            return {str(path.relative_to(folder)): path.read_bytes() for path in found if path.is_file()}
        finally:
            shutil.rmtree(folder)
            assert [path.name for path in tmp_path.iterdir()] == ["packed"]

    return unpacked


@pytest.mark.parametrize("name", ["Grün/猫.png", unicodedata.normalize("NFD", "café/1.png")])
def test_names_from_macos_are_utf_8_though_the_zip_does_not_say_so(unpacked, heard, name):
    assert list(unpacked(zipped_with_unmarked_name(name.encode()))) == [name]
    assert not warnings(heard)


def test_names_from_windows_are_read_as_the_format_says_with_a_warning(unpacked, heard):
    assert list(unpacked(zipped_with_unmarked_name("Grün\\1.png".encode("cp850")))) == ["Grün/1.png"]
    assert "are not UTF-8" in warnings(heard)


def test_a_zip_from_dropbox_begins_with_its_root(unpacked):
    assert unpacked(zipped({"/": b"", **FILES})) == FILES


@pytest.mark.parametrize("pack", [tarred, zipped])
def test_links_give_what_they_give_in_a_folder(unpacked, pack):
    links = {"a/early": soft("../cats/1.png"), "a/again": soft("early"), "hounds": soft("./dogs/")}
    inner = {"dogs/up": soft(".."), "dogs/cat": soft("../a/early"), "through": soft("hounds/old/../2.png")}
    assert unpacked(pack(links | FILES | inner)) == {
        **FILES,
        **dict.fromkeys(["a/early", "a/again", "dogs/cat", "hounds/cat"], FILES["cats/1.png"]),
        **dict.fromkeys(["hounds/2.png", "through"], b"two"),
        "hounds/old/3.png": b"",
    }


def test_a_hard_link_is_a_copy_that_counts_against_the_limit(unpacked):
    packed = tarred({"./a/1": bytes(20_000), "./b/2": hard("./a/1"), "a/1": hard("a/1")})
    assert unpacked(packed) == {"a/1": bytes(20_000), "b/2": bytes(20_000)}
    with pytest.raises(InputError, match="at least 40,000 bytes"):
        unpacked(packed, max_unpacked_gb=39e-6)


@pytest.mark.parametrize("pack", [tarred, zipped])
@pytest.mark.parametrize(
    ("members", "message"),
    [
        *(({name: b"x"}, "points outside") for name in ("a/../../x", "..\\x", "C:\\x", "c:/x", "\\\\pc\\x")),
        ({"link": soft("../packed")}, "as a link to ../packed"),
        ({"a/b": soft(".."), "c": soft("a/b/../packed")}, "holds c, as a link to"),
        ({"link": soft("link")}, "as a link to link"),
        ({"a": b"x", "a/b": b"x"}, "one name for a file and for a folder"),
        ({"n" * 300: b"x"}, "a name that this disk cannot take"),
        ({"a/" * 1500 + "b": b"x"}, "folders deep"),
    ],
)
def test_a_name_that_cannot_be_a_file_in_the_folder_is_refused(unpacked, pack, members, message):
    with pytest.raises(InputError, match=message):
        unpacked(pack(members))


@pytest.mark.parametrize("seed", range(3))
def test_no_mix_of_names_and_links_reaches_outside(unpacked, tmp_path, seed):
    generator, read = random.Random(seed), 0

    def path():
        steps = generator.choices(["a", "b", ".", "..", "packed", str(tmp_path)], [9, 9, 2, 2, 1, 0.5], k=3)
        return generator.choice("//\\").join(steps[: generator.randint(1, 3)])

    for _ in range(100):
        members = {path(): generator.choice([b"x", b"x", soft(path()), hard(path())]) for _ in range(3)}
        try:
            assert set(unpacked(tarred(members)).values()) <= {b"x"}
            read += 1
        except InputError as error:
            assert str(error).startswith("packed holds")
        assert (tmp_path / "packed").read_bytes() == tarred(members)
    assert read


@pytest.mark.parametrize(
    "whole",
    [
        *(tarred(FILES, f"w:{compression}") for compression in ("gz", "bz2", "xz")),
        *(zipped(FILES, how) for how in (zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)),
    ],
    ids=["gz", "bz2", "xz", "zip", "zip-bz2", "zip-lzma"],
)
def test_a_damaged_archive_gives_no_other_content(unpacked, whole):
    generator, refused = random.Random(0), 0
    assert unpacked(whole) == FILES
    for _ in range(60):
        content = bytearray(whole)
        content[generator.randrange(len(whole))] ^= 1 << generator.randrange(8)
        try:
            assert unpacked(bytes(content)) == FILES
        except InputError:
            refused += 1
    assert refused > 20


def test_a_plain_tar_that_is_cut_or_damaged_between_two_files_is_refused(unpacked):
    whole = tarred(FILES)
    for content in [*(whole[:kept] for kept in range(256, 3073, 256)), whole.replace(b"2.png", b"4.png")]:
        with pytest.raises(InputError, match="cut short, damaged"):
            unpacked(content)


def test_a_cut_archive_is_told_from_other_files_with_no_help_from_its_name(tmp_path):
    for content, expected in [(zipped(FILES)[:99], True), (gzip.compress(b"idx" * 999)[:20], False)]:
        (tmp_path / "download").write_bytes(content)
        assert is_archive(tmp_path / "download") == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (zipped(FILES, flag_bits=1), "needs a password"),
        (zipped(FILES, compress_type=9), "compressed with Deflate64"),
        (b"7z\xbc\xaf\x27\x1c\0\4", "is a 7z archive"),
        (b"Rar!\x1a\x07\1\0", "is a RAR archive"),
    ],
    ids=["password", "deflate64", "7z", "rar"],
)
def test_what_is_not_read_says_why(unpacked, content, message):
    with pytest.raises(InputError, match=f"{message}.*give the folder"):
        unpacked(content)


@pytest.mark.parametrize("pack", [tarred, zipped])
def test_an_archive_at_its_limits_is_read(unpacked, pack):
    assert unpacked(pack(FILES), max_files=3, max_unpacked_gb=903.5e-9) == FILES
    for limit in ({"max_files": 2}, {"max_unpacked_gb": 902e-9}):
        with pytest.raises(InputError, match=f"past data.{next(iter(limit))}"):
            unpacked(pack(FILES), **limit)

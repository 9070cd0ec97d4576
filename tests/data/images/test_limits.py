"""Small files that declare a great deal, read by a process whose memory and files are capped."""

import bz2
import gzip
import io
import json
import os
import struct
import subprocess
import sys
import tarfile
import zipfile
import zlib

import pytest

from support import IMAGES, command, write_classes, write_files, write_image
from trainshed.problems.images.settings import Data
from trainshed.records import Source
from trainshed.tasks.download import download
from trainshed.tasks.prepare import prepare

CAPPED = """
import json, pathlib, resource, sys, tempfile
import psutil
from trainshed.errors import InputError
from trainshed.data.images.prepare import prepare
from trainshed.problems.images.settings import Data
from trainshed.data.sources.fetch import fetch, open_source

resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 300_000_000,) * 2)
resource.setrlimit(resource.RLIMIT_FSIZE, (10_000_000,) * 2)
outcomes = {}
for name, settings in json.loads(sys.argv[1]).items():
    data, out = Data(source=name, **settings), pathlib.Path(tempfile.mkdtemp(dir="."))
    try:
        source = fetch(data, out).model_copy(update={"entry": str(out.resolve())})
        outcomes[name] = str(prepare(open_source(source, data), data, out))
    except Exception as error:
        outcomes[name] = str(error) if isinstance(error, InputError) else repr(error)
print(json.dumps(outcomes))
"""
BLOCK = bytes(10**7)
# The source, its settings, and the start of the refusal.
CASES = {
    "bomb.zip": ({"max_unpacked_gb": 1}, "bomb.zip holds at least 4.0 GB, past data.max_unpacked_gb=1."),
    "bomb.tgz": ({"max_unpacked_gb": 1}, "bomb.tgz holds at least 4.0 GB, past data.max_unpacked_gb=1."),
    "sparse.tar": ({}, "sparse.tar holds at least 1,000,000.0 GB, past data.max_unpacked_gb=2000."),
    "no-room.tar": ({"max_unpacked_gb": 1e9}, "no-room.tar needs another 1,000,000.0 GB of disk"),
    "no-room.zip": ({"max_unpacked_gb": 1e9}, "no-room.zip needs another 1,000,000.0 GB of disk"),
    "lying.zip": ({}, "lying.zip is cut short, damaged"),
    "header.tgz": ({}, "header.tgz is cut short, damaged"),
    "many.zip": (
        {"max_files": 99},
        "many.zip holds at least 900,000 files and folders, past data.max_files=99.",
    ),
    "many.tgz": ({"max_files": 99}, "many.tgz holds at least 100 files and folders, past data.max_files=99."),
    "png": ({}, "red/huge has 10,000,000,000 pixels, past data.max_pixels=300000000."),
    "gif": ({}, "red/huge.gif has 400,000,000 pixels, past data.max_pixels=300000000."),
    "idx": ({}, "train-images-idx3-ubyte declares an array of 10,000.0 GB, past data.max_array_gb=200."),
    "idx-gz": (
        {"max_array_gb": 1},
        "train-images-idx3-ubyte declares an array of 4.0 GB, past data.max_array_gb=1.",
    ),
    "idx-rows": (
        {},
        "train-images-idx3-ubyte holds at least 4,000,000,000 rows, past data.max_files=20000000.",
    ),
    "idx-long": ({}, "train-images-idx3-ubyte declares 1 values but holds more."),
}


def zip_of(packed, method, size):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(item := zipfile.ZipInfo("a/1.png"), packed)
        item.compress_type, item.file_size = method, size
    return file.getvalue()


def zip_of_many(count):
    one = zip_of(b"", zipfile.ZIP_STORED, 0)
    start, end = one.index(b"PK\1\2"), one.index(b"PK\5\6")
    listing = one[start:end] * count
    record = struct.pack("<4sQ2H2L4Q", b"PK\6\6", 44, 45, 45, 0, 0, count, count, len(listing), start)
    return (
        one[:start]
        + listing
        + record
        + struct.pack("<4sLQL", b"PK\6\7", 0, start + len(listing), 1)
        + one[end:]
    )


def tar_header(size=0, kind=tarfile.REGTYPE, **pax):
    member = tarfile.TarInfo("a/1.png")
    member.size, member.type, member.pax_headers = size, kind, pax
    return member.tobuf()


def png_of(side):
    chunks = [
        b"IHDR" + struct.pack(">2I5B", side, side, 8, 2, 0, 0, 0),
        b"IDAT" + zlib.compress(b""),
        b"IEND",
    ]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )


def bombs():
    zeros, deflater = gzip.compress(BLOCK) * 400, zlib.compressobj(wbits=-15)
    deflated = (deflater.compress(BLOCK) + deflater.flush(zlib.Z_FULL_FLUSH)) * 400 + deflater.flush()
    sparse = tar_header(**{"GNU.sparse.map": "0,0", "GNU.sparse.size": str(10**15)}) + bytes(1024)
    frame = b"!\xf9\4\x08\0\0\0\0," + struct.pack("<4HB", 0, 0, 20_000, 20_000, 0) + b"\2\1\0\0;"
    idx = {
        "idx": ((10**7, 1000, 1000), bytes),
        "idx-gz": ((4000, 1000, 1000), lambda header: gzip.compress(header) + zeros),
        "idx-rows": ((4 * 10**9, 1, 1), lambda header: gzip.compress(header) + zeros),
        "idx-long": ((1, 1, 1), lambda header: gzip.compress(header) + zeros),
    }
    return {
        "bomb.zip": zip_of(deflated, zipfile.ZIP_DEFLATED, 4 * 10**9),
        "bomb.tgz": gzip.compress(tar_header(4 * 10**9)) + zeros,
        "sparse.tar": sparse,
        "no-room.tar": sparse,
        "no-room.zip": zip_of(b"", zipfile.ZIP_STORED, 10**15),
        "lying.zip": zip_of(bz2.compress(BLOCK), zipfile.ZIP_BZIP2, 10),
        "header.tgz": gzip.compress(tar_header(4 * 10**9, tarfile.GNUTYPE_LONGNAME)) + zeros,
        "many.zip": zip_of_many(900_000),
        "many.tgz": gzip.compress(tar_header() * 10_000) * 100,
        "png/red/huge": png_of(100_000),
        "gif/red/huge.gif": b"GIF89a" + struct.pack("<2H3B", 1, 1, 0, 0, 0) + frame,
        **{f"{name}/train-labels-idx1-ubyte": b"" for name in idx},
        **{
            f"{name}/train-images-idx3-ubyte": pack(b"\0\0\x08\3" + struct.pack(">3I", *shape))
            for name, (shape, pack) in idx.items()
        },
    }


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces RLIMIT_AS.")
def test_what_is_past_a_limit_is_refused_before_it_fills_the_memory_or_the_disk(tmp_path):
    write_files(tmp_path, bombs())
    for folder in ("png", "gif"):
        write_classes(tmp_path / folder, 1)
    done = subprocess.run(
        [sys.executable, "-c", CAPPED, json.dumps({name: settings for name, (settings, _) in CASES.items()})],
        cwd=tmp_path,
        env=os.environ | {"MALLOC_ARENA_MAX": "1"},  # Each thread's arena would count against the cap.
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    outcomes = json.loads(done.stdout)
    expected = {name: start for name, (_, start) in CASES.items()}
    assert {name: outcomes[name][: len(start)] for name, start in expected.items()} == expected


def test_a_limit_is_in_no_cache_key(tmp_path):
    usual = Data(source=str(write_classes(tmp_path / "photos", 1)))
    raised = Data(source=usual.source, max_unpacked_gb=9e3, max_files=10**9, max_array_gb=1, max_pixels=10**9)
    source = Source(digest="", files=3, url_versions={})
    assert download.entry(usual).name == download.entry(raised).name
    assert prepare.entry(IMAGES, source, usual).name == prepare.entry(IMAGES, source, raised).name


def test_a_registered_model_has_the_limit_and_gives_the_causes_that_training_gives(project, tmp_path, capsys):
    write_image(tmp_path / "new/a.png")
    write_files(tmp_path, {"new/b.png": png_of(20_000), "new/c.HEIC": b"\0\0\0\x18ftypheic"})
    done = command(capsys, "predict", "colours", tmp_path / "new")
    good, huge, heic = map(json.loads, done.stdout.splitlines())
    assert good["label"] == "red"
    assert "400,000,000 pixels, past the limit of 300,000,000" in huge["error"]
    assert "a HEIC file that is damaged" in heic["error"]

"""The manifest's file, which is written and read in lines."""

import gzip
import json

import pytest

from trainshed.cache.digests import digest_of
from trainshed.data.manifest import Manifest, Row, rows_digest


@pytest.mark.parametrize("count", [0, 1, 1000, 5000])
def test_it_is_plain_json_and_reads_the_same_from_one_line(tmp_path, count):
    rows = [Row(f"{number:05}", f'a [\n"{number}"]}}', "é", "group", "train") for number in range(count)]
    manifest = Manifest(rows, ["é", "[\n"], {"[\n": {"kind": "text"}})
    stored = json.loads(gzip.decompress((file := manifest.write(tmp_path / "lines.gz")).read_bytes()))
    (tmp_path / "one.gz").write_bytes(gzip.compress(json.dumps(stored).encode()))
    assert Manifest.read(file) == Manifest.read(tmp_path / "one.gz") == manifest
    assert rows_digest(rows) == digest_of([(row.digest, "é", "train", False) for row in rows])

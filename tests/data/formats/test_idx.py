import gzip
import random

import numpy as np
import pytest
from sklearn.datasets import load_digits

from trainshed import InputError
from trainshed.data.formats.idx import read_idx, write_idx
from trainshed.data.formats.limits import Limits
from trainshed.data.sources.digits import write_digits


@pytest.mark.parametrize("pack", [bytes, gzip.compress], ids=["plain", "gzip"])
def test_any_array_comes_back_and_no_other_length_or_header_is_taken(tmp_path, pack):
    generator, file = random.Random(0), tmp_path / "images"
    for seed in range(30):
        array = np.random.default_rng(seed).integers(
            0, 256, [generator.randint(1, 9) for _ in range(3)], np.uint8
        )
        write_idx(file, array)
        whole = file.read_bytes()
        file.write_bytes(pack(whole))
        assert np.array_equal(read_idx(file, 3, Limits()), array)
        header = bytearray(whole)
        header[generator.randrange(16)] ^= 1 << generator.randrange(8)
        for content in (
            pack(header),
            pack(whole + b"\0"),
            pack(whole)[: generator.randrange(len(whole))][:-1],
        ):
            file.write_bytes(content)
            with pytest.raises(InputError, match=r"^images "):
                read_idx(file, 3, Limits())


def test_rows_are_kept_when_the_file_is_overwritten(tmp_path):
    write_idx(tmp_path / "labels", np.full(10_000, 7, np.uint8))
    labels = read_idx(tmp_path / "labels", 1, Limits())
    (tmp_path / "labels").write_bytes(b"")
    assert labels.sum() == 70_000


def test_the_digits_are_those_of_scikit_learn(tmp_path):
    write_digits(tmp_path)
    images = read_idx(tmp_path / "train-images-idx3-ubyte", 3, Limits())
    labels = read_idx(tmp_path / "train-labels-idx1-ubyte", 1, Limits())
    digits = load_digits()
    assert (np.round(images / 255 * 16) == digits.images).all() and (labels == digits.target).all()

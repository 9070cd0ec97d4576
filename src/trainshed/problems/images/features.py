"""Passes images through a frozen backbone of either framework, reusing the features of earlier runs."""

import shutil
import uuid
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from trainshed.cache.atomic import write_json
from trainshed.cache.dependencies import content_digest, recorded
from trainshed.cache.digests import bytes_digest, digest_of, file_digest
from trainshed.cache.keys import fingerprint
from trainshed.data.prepared import READER_FILE, features_file, index_file, open_split
from trainshed.data.reuse import RowCache, list_file
from trainshed.errors import InputError
from trainshed.events import Metrics, Note, Progress, emit
from trainshed.records import Dataset, Devices, Split
from trainshed.settings import ModelSettings

# Test images are scored by the exported model, the very one that is served.
EMBEDDED_SPLITS: tuple[Split, ...] = ("train", "val")


def write_features(
    features_of: Callable[[NDArray[np.uint8]], NDArray[np.float32]],
    module: str,
    dataset: Dataset,
    devices: Devices,
    model: ModelSettings,
    out: Path,
    checkpoints: Path,
    earlier: Sequence[Path],
) -> Dataset:
    """Write the training and validation images' features to `out`, and return them as a data set.

    `features_of` embeds one image, and is defined in `module`.
    """
    assert model.pretrained
    width = len(features_of(np.zeros(dataset.example_shape, np.uint8)))
    depends_on = {
        "backbone": [model.target, model.options, model.pretrained.digest],
        "code": fingerprint([module, model.module], model.folders),
        "files": content_digest(recorded()),
        "pixels": dataset.example_shape,
        "device": devices.kind,
    }
    maker = RowCache(depends_on, width * np.dtype(np.float32).itemsize)
    splits = {split: open_split(dataset, split) for split in EMBEDDED_SPLITS}
    keys = {split: [bytes_digest(row.tobytes()) for row in rows.pixels] for split, rows in splits.items()}
    total, done, embedded = sum(map(len, keys.values())), 0, 0
    # The drafts lie among the checkpoints, where a run that resumes after a kill finds them.
    checkpoints.mkdir(parents=True, exist_ok=True)
    drafts = {split: checkpoints / uuid.uuid4().hex for split in EMBEDDED_SPLITS}
    with maker.reusing(earlier, keys["train"] + keys["val"]) as find:
        for split, rows in splits.items():
            with maker.writing(drafts[split]) as write:
                for key, image in zip(keys[split], rows.pixels, strict=True):
                    found = find(key)
                    write(key, found or _check_finite(features_of(image).tobytes(), model))
                    done, embedded = done + 1, embedded + (found is None)
                    emit(Progress("embedding images", done, total))
    emit(Note(f"embedded {embedded:,} image(s), and took {total - embedded:,} from earlier runs"))
    emit(Metrics({"embedded_pictures": embedded}))

    shutil.copyfile(dataset.folder / READER_FILE, out / READER_FILE)
    for split, rows in splits.items():
        list_file(drafts[split]).rename(list_file(features_file(out, split)))
        drafts[split].rename(features_file(out, split))
        write_json(index_file(out, split), {"labels": rows.labels.tolist(), "digests": rows.digests})
    digest = digest_of(
        [dataset.fit_digest, [file_digest(features_file(out, split)) for split in EMBEDDED_SPLITS]]
    )
    return Dataset(
        problem=dataset.problem,
        digest=digest,
        fit_digest=digest,
        sizes=dataset.sizes | {"test": 0},
        classes=dataset.classes,
        class_titles=dataset.classes,
        example_shape=[width],
    )


def _check_finite(row: bytes, model: ModelSettings) -> bytes:
    if not np.isfinite(np.frombuffer(row, np.float32)).all():
        raise InputError(f"{model.pretrained} gives NaN or infinity for an image. Give another checkpoint.")
    return row

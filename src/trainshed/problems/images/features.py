"""Passes images through a frozen backbone of either framework, reusing the features of earlier runs."""

import shutil
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from trainshed.cache.atomic import write_json
from trainshed.cache.dependencies import content_digest, recorded
from trainshed.cache.digests import digest_of, file_digest
from trainshed.cache.keys import fingerprint
from trainshed.data.prepared import FEATURES, READER_FILE, features_file, index_file, open_split
from trainshed.data.reuse import feature_cache, list_file
from trainshed.engines.batches import in_batches
from trainshed.errors import InputError
from trainshed.events import Metrics, Note, Progress, emit
from trainshed.records import SPLITS, Dataset, Devices
from trainshed.settings import ModelSettings

CHUNK_SIZE = 64


def write_features(
    features_of: Callable[[NDArray[np.uint8]], ArrayLike],
    threads: int,
    module: str,
    dataset: Dataset,
    devices: Devices,
    model: ModelSettings,
    out: Path,
    checkpoints: Path,
    earlier: Sequence[Path],
) -> Dataset:
    """Write the features to `out`, and return them as a data set. The test split's are for `evaluate`.

    `features_of` embeds one image, on each of `threads`, and is defined in `module`.
    """
    assert model.pretrained
    width = np.size(features_of(np.zeros(dataset.example_shape, np.uint8)))
    depends_on = {
        "backbone": [model.target, model.options, model.pretrained.digest],
        "code": fingerprint([module, model.module], model.folders),
        "files": content_digest(recorded()),
        "pixels": dataset.example_shape,
        "device": devices.kind,
    }
    maker = feature_cache(features_id := digest_of(depends_on), width)
    splits = {split: open_split(dataset, split) for split in SPLITS}
    total, done, embedded = sum(dataset.sizes.values()), 0, 0
    # The drafts lie among the checkpoints, where a run that resumes after a kill finds them.
    checkpoints.mkdir(parents=True, exist_ok=True)
    drafts = {split: checkpoints / uuid.uuid4().hex for split in SPLITS}
    wanted = (key for images in splits.values() for key in images.pixel_digests)
    with maker.reusing(earlier, wanted) as find, ThreadPoolExecutor(threads) as pool:
        compute = pool.map if threads > 1 else map  # PyTorch knows its GPU on this thread only.
        for split, images in splits.items():
            keys = images.pixel_digests
            with maker.writing(drafts[split]) as write:
                for rows in in_batches(np.arange(len(keys)), CHUNK_SIZE):
                    found = {row: find(keys[row]) for row in rows}
                    new = [row for row in rows if found[row] is None]
                    made = compute(features_of, images.pixels[new])
                    for row in rows:
                        write(keys[row], found[row] or _check_finite(np.asarray(next(made)).tobytes(), model))
                    done, embedded = done + len(rows), embedded + len(new)
                    emit(Progress("embedding images", done, total))
    emit(Note(f"embedded {embedded:,} image(s), and took {total - embedded:,} from earlier runs"))
    emit(Metrics({"embedded_pictures": embedded}))

    shutil.copyfile(dataset.folder / READER_FILE, out / READER_FILE)
    write_json(out / FEATURES, {"id": features_id})
    for split in SPLITS:
        list_file(drafts[split]).rename(list_file(features_file(out, split)))
        drafts[split].rename(features_file(out, split))
    for split in SPLITS[:2]:
        index = {"labels": splits[split].labels.tolist(), "digests": splits[split].digests}
        write_json(index_file(out, split), index)
    files = [file_digest(features_file(out, split)) for split in SPLITS[:2]]
    digest = digest_of([dataset.fit_digest, features_id, files])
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

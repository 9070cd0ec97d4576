"""Passes texts through the frozen encoder. Their features are kept by text, so that none passes twice."""

import shutil
import uuid
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from trainshed.cache.atomic import write_json
from trainshed.cache.digests import bytes_digest, digest_of
from trainshed.cache.keys import fingerprint
from trainshed.data.frames import frame_file, open_frame
from trainshed.data.manifest import MANIFEST, rows_used_in
from trainshed.data.prepared import FEATURES, READER_FILE, features_file, index_file, reader_settings
from trainshed.data.reuse import feature_cache, list_file
from trainshed.engines.torch.devices import start
from trainshed.events import Metrics, Note, Progress, emit
from trainshed.problems.text.encoder import CHUNK_TEXTS, load_encoder
from trainshed.records import SPLITS, Dataset, Devices
from trainshed.serving.text import texts_of
from trainshed.settings import ModelSettings


def text_key(text: str) -> str:
    return bytes_digest(text.encode())[:32]


def embed(
    dataset: Dataset,
    devices: Devices,
    model: ModelSettings,
    out: Path,
    checkpoints: Path,
    earlier: Sequence[Path],
) -> Dataset:
    """Write each split's features. `fit` never gets the test split's, which are for `evaluate` to find."""
    assert model.pretrained
    encoder = load_encoder(model)[0].place_on(start(devices, 0))
    code = fingerprint([__name__, model.module], model.folders)
    features_id = digest_of([model.target, model.pretrained.digest, encoder.max_tokens, code, devices.kind])
    cache = feature_cache(features_id, width := encoder.width)
    [column] = reader_settings(dataset)["columns"]
    texts = {split: texts_of(open_frame(dataset, split)[column]) for split in SPLITS}
    total, done, embedded, reused = sum(map(len, texts.values())), 0, 0, 0
    # The drafts lie among the checkpoints, where a run that resumes after a kill finds them.
    checkpoints.mkdir(parents=True, exist_ok=True)
    drafts = {split: checkpoints / uuid.uuid4().hex for split in SPLITS}
    with cache.reusing(earlier, (text_key(text) for split in SPLITS for text in texts[split])) as find:
        for split in SPLITS:
            with cache.writing(drafts[split]) as write:
                for first in range(0, len(texts[split]), CHUNK_TEXTS):
                    chunk = texts[split][first : first + CHUNK_TEXTS]
                    rows = {text: find(text_key(text)) for text in chunk}
                    new = [text for text, row in rows.items() if row is None]
                    rows.update(zip(new, map(np.ndarray.tobytes, encoder.embed(new)), strict=True))
                    for text in chunk:
                        write(text_key(text), rows[text] or b"")
                    done, embedded = done + len(chunk), embedded + len(new)
                    reused += len(rows) - len(new)
                    emit(Progress("embedding texts", done, total))
    emit(Note(f"embedded {embedded:,} text(s), and took {reused:,} from earlier runs"))
    emit(Metrics({"embedded_texts": embedded}))

    for split in SPLITS:
        list_file(drafts[split]).rename(list_file(features_file(out, split)))
        drafts[split].rename(features_file(out, split))
    for name in (READER_FILE, *(frame_file(out, split).name for split in SPLITS[:2])):
        shutil.copyfile(dataset.folder / name, out / name)
    for split in SPLITS[:2]:  # For `trainshed audit`.
        examples = list(rows_used_in(dataset.folder / MANIFEST, split))
        labels = [dataset.classes.index(str(row.target)) for row in examples]
        write_json(index_file(out, split), {"labels": labels, "digests": [row.digest for row in examples]})
    write_json(out / FEATURES, {"id": features_id})
    digest = digest_of([dataset.fit_digest, features_id])
    own = {"digest": digest, "fit_digest": digest, "sizes": dataset.sizes | {"test": 0}}
    return dataset.model_copy(update=own | {"example_shape": [width]})

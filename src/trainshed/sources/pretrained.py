"""The checkpoint that `model.pretrained` names: a folder, or a model on the Hugging Face Hub."""

import fnmatch
import json
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from trainshed.errors import InputError, RunError
from trainshed.events import Note, emit
from trainshed.formats.text import read_text
from trainshed.records import Pretrained
from trainshed.sources.locations import with_home
from trainshed.store.digests import digest_of, remembered_digests

CONFIG = "config.json"
TEXTS = ["*config.json", "*tokenizer*", "*tokens*.json", "*vocab*", "merges.txt", "*.model", "*.index.json"]
# The first kind that is there. transformers reads the second without running code from it.
WEIGHTS = ["model*.safetensors", "pytorch_model*.bin"]
LAYER_COUNTS = ("num_hidden_layers", "n_layers", "n_layer")


def pin(name: str) -> Pretrained:
    """Fetches `config.json` alone, which tells the commit."""
    folder, hub_id = Path(os.path.abspath(with_home(name))), None  # noqa: PTH100 - pathlib's keeps `..`
    if folder.is_dir():
        digest = digest_of(remembered_digests(folder, _check_whole(name, folder)))
    elif folder.exists() or name.startswith(("/", ".", "~")) or name.partition("@")[0].count("/") > 1:
        raise InputError(
            f"model.pretrained={name} is not a folder, and not an id on the Hub, which is OWNER/NAME."
        )
    else:
        from huggingface_hub import hf_hub_download

        hub_id, _, revision = name.partition("@")
        with _asking_the_hub(name):
            folder = Path(hf_hub_download(hub_id, CONFIG, revision=revision or None)).parent
        digest = folder.name
    try:
        config = dict(json.loads(read_text(folder / CONFIG, CONFIG)))
    except (TypeError, ValueError) as error:
        raise InputError(f"model.pretrained={name}: its {CONFIG} is damaged ({error}).") from None
    layers = next((config[key] for key in LAYER_COUNTS if key in config), None)
    return Pretrained(name=name, digest=digest, layers=layers, hub_id=hub_id, folder=folder)


def fetch_pretrained(pretrained: Pretrained) -> None:
    """Into Hugging Face's own cache, which other programs share."""
    if pretrained.hub_id is None:
        return
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    if is_new := not _weights_in(pretrained.folder):
        emit(Note(f"downloading {pretrained.name}"))
    for weights in WEIGHTS:
        bars = nullcontext() if is_new and sys.stderr.isatty() else disable_progress_bars()
        with _asking_the_hub(pretrained.name), bars:
            snapshot_download(
                pretrained.hub_id,
                revision=pretrained.digest,
                allow_patterns=[*TEXTS, weights],
                ignore_patterns="*/*",
            )
        if _weights_in(pretrained.folder):
            break
    _check_whole(pretrained.name, pretrained.folder)


def checkpoint_files(folder: Path) -> list[str]:
    """What loading reads. A Trainer's folder also has its optimizer's state and earlier checkpoints."""
    return [*_matching(folder, TEXTS), *_weights_in(folder)]


def _check_whole(name: str, folder: Path) -> list[str]:
    if not (folder / CONFIG).is_file() or not _weights_in(folder):
        inner = sorted(found.parent.name for found in folder.glob(f"*/{CONFIG}"))
        raise InputError(
            f"model.pretrained={name} lacks {CONFIG} or model.safetensors, which save_pretrained writes."
            + (f" Did you mean {Path(name) / inner[-1]}?" if inner else "")
        )
    return checkpoint_files(folder)


def _weights_in(folder: Path) -> list[str]:
    return next(filter(None, (_matching(folder, [pattern]) for pattern in WEIGHTS)), [])


def _matching(folder: Path, patterns: list[str]) -> list[str]:
    names = sorted(file.name for file in folder.glob("[!.]*") if file.is_file())
    return [name for name in names if any(fnmatch.fnmatch(name, pattern) for pattern in patterns)]


@contextmanager
def _asking_the_hub(name: str) -> Iterator[None]:
    from huggingface_hub.errors import HfHubHTTPError, HFValidationError, LocalEntryNotFoundError

    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        yield
    except (HfHubHTTPError, HFValidationError, LocalEntryNotFoundError) as error:
        answer = error if isinstance(error, HfHubHTTPError) else error.__cause__
        status = answer.response.status_code if isinstance(answer, HfHubHTTPError) else None
        if status in (401, 403, 404) or isinstance(error, HFValidationError):
            raise InputError(
                f"model.pretrained={name} is not a folder, and the Hugging Face Hub gives no such model. "
                "Check the spelling. A private one needs HF_TOKEN."
            ) from None
        raise RunError(
            f"model.pretrained={name} is not on this machine, and the Hugging Face Hub cannot be reached. "
            "Try again, or give a folder."
        ) from None

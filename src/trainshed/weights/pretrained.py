"""Pins and fetches the checkpoint that `model.pretrained` names: a folder, or a model on the Hub."""

import fnmatch
import json
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from pathlib import Path

from trainshed.cache.digests import cached_digests, digest_of
from trainshed.cache.home import DISK_FULL
from trainshed.credentials import without_login
from trainshed.data.formats.text import read_text
from trainshed.data.locations import expand_home, list_files
from trainshed.errors import InputError, RunError
from trainshed.events import Note, emit, warn
from trainshed.records import Pretrained

CONFIG = "config.json"
CONFIG_AND_TOKENIZER = [
    "*config.json",
    "*tokenizer*",
    "*tokens*.json",
    "*vocab*",
    "merges.txt",
    "*.model",
    "*.index.json",
]
# The first kind that is there. transformers reads the second without running code from it.
WEIGHTS = ["model*.safetensors", "pytorch_model*.bin"]
LAYER_COUNTS = ("num_hidden_layers", "n_layers", "n_layer")


_may_ask_the_hub = ContextVar("may ask the Hub", default=True)


@contextmanager
def without_the_hub() -> Iterator[None]:
    """Resolve names inside the block to what Hugging Face's cache has, or else raise."""
    token = _may_ask_the_hub.set(False)
    try:
        yield
    finally:
        _may_ask_the_hub.reset(token)


def pin_transformer(name: str) -> Pretrained:
    """Resolve a transformers model to a digest or a commit. Only `config.json` is fetched from the Hub."""
    folder, hub_id = Path(os.path.abspath(expand_home(name))), None  # noqa: PTH100 - pathlib's keeps `..`
    if folder.is_dir():
        digest = digest_of(cached_digests(folder, _check_complete(name, folder)))
    elif folder.exists() or name.startswith(("/", ".", "~")) or name.partition("@")[0].count("/") > 1:
        raise InputError(
            f"model.pretrained={name} is not a folder, and not an id on the Hub, which is OWNER/NAME."
        )
    else:
        hub_id, _, revision = name.partition("@")
        with _explaining_hub_errors(name):
            folder = _current_config(name, hub_id, revision or None).parent
        digest = folder.name
    try:
        config = dict(json.loads(read_text(folder / CONFIG, CONFIG)))
    except (TypeError, ValueError) as error:
        raise InputError(f"model.pretrained={name}: its {CONFIG} is damaged ({error}).") from None
    layers = next((config[key] for key in LAYER_COUNTS if key in config), None)
    return Pretrained(name=name, digest=digest, layers=layers, hub_id=hub_id, folder=folder)


def pin_weights(name: str) -> Pretrained:
    """Resolve an Orbax or safetensors checkpoint to a digest. A manager's folder means its latest step."""
    from trainshed.weights.opening import open_weights  # Slow to import, and few runs need it.

    path = open_weights(expand_home(name)).path.resolve()
    folder, files = (path, list_files(path)) if path.is_dir() else (path.parent, [path.name])
    digests = cached_digests(folder, files)
    digest = digest_of(digests) if path.is_dir() else digests[path.name]
    return Pretrained(name=name, digest=digest, layers=None, hub_id=None, folder=folder, files=files)


def fetch_pretrained(pretrained: Pretrained) -> None:
    """Download a Hub model into Hugging Face's own cache, which other programs share."""
    if pretrained.hub_id is None:
        return
    from huggingface_hub import HfApi, snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    if is_new := not _weights_in(pretrained.folder):
        emit(Note(f"downloading {pretrained.name}"))
    for weights in WEIGHTS:
        bars = nullcontext() if is_new and sys.stderr.isatty() else disable_progress_bars()
        with _explaining_hub_errors(pretrained.name), bars:
            snapshot_download(
                pretrained.hub_id,
                revision=pretrained.digest,
                allow_patterns=[*CONFIG_AND_TOKENIZER, weights],
                ignore_patterns="*/*",
            )
        if _weights_in(pretrained.folder):
            break
    else:  # When the Hub is unreachable, the library returns whatever it has. That is not the model's fault.
        with _explaining_hub_errors(pretrained.name):
            HfApi().list_repo_files(pretrained.hub_id, revision=pretrained.digest)
    _check_complete(pretrained.name, pretrained.folder)


def checkpoint_files(folder: Path) -> list[str]:
    """Return the files that loading reads. A Trainer's folder also has optimizer state and checkpoints."""
    return [*_matching(folder, CONFIG_AND_TOKENIZER), *_weights_in(folder)]


def _check_complete(name: str, folder: Path) -> list[str]:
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


def _current_config(name: str, hub_id: str, revision: str | None) -> Path:
    """Return `config.json` in the Hub's cache. Unlike the library, warn if the commit may be old."""
    from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(hub_id, CONFIG, revision=revision)
    if not _may_ask_the_hub.get():
        return Path(hf_hub_download(hub_id, CONFIG, revision=revision, local_files_only=True))
    if isinstance(cached, str) and not constants.HF_HUB_OFFLINE:
        commit = Path(cached).parent.name
        try:
            if commit == revision or commit == _commit_on_the_hub(name, hub_id, revision):
                return Path(cached)
        except (InputError, RunError) as error:
            state = "refuses it" if isinstance(error, InputError) else "cannot be reached"
            warn(
                f"model.pretrained={name} may have a newer commit, but the Hugging Face Hub {state}. "
                f"The one on this machine is used. To skip the check, name it: {hub_id}@{commit}."
            )
            return Path(cached)
    return Path(hf_hub_download(hub_id, CONFIG, revision=revision))


def _commit_on_the_hub(name: str, hub_id: str, revision: str | None) -> str | None:
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    with _explaining_hub_errors(name):
        return get_hf_file_metadata(hf_hub_url(hub_id, CONFIG, revision=revision)).commit_hash


@contextmanager
def _explaining_hub_errors(name: str) -> Iterator[None]:
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        yield
    except Exception as error:  # From the library, or from any of the clients beneath it.
        if DISK_FULL.search(str(error)):  # The task explains a full disk.
            raise
        raise _explain(name, error) from None


def _explain(name: str, error: Exception) -> InputError | RunError:
    from huggingface_hub import constants, errors

    setting, hub = f"model.pretrained={name}", "the Hugging Face Hub"
    hub_id, _, revision = name.partition("@")
    # The library wraps most answers in an error about its cache.
    cause = error.__cause__ if isinstance(error, errors.LocalEntryNotFoundError) else error
    status = cause.response.status_code if isinstance(cause, errors.HfHubHTTPError) else None
    if isinstance(cause, errors.GatedRepoError):
        return InputError(
            f"{setting} is a gated model. Ask for access at {without_login(constants.ENDPOINT)}/{hub_id}, "
            "and then set HF_TOKEN to a token of that account, or run `hf auth login`."
        )
    if isinstance(cause, errors.RevisionNotFoundError):
        return InputError(f"{setting}: {hub} has no revision {revision or 'main'} of it. Name another.")
    if isinstance(cause, errors.RemoteEntryNotFoundError):
        return InputError(f"{setting} is on {hub}, but lacks {CONFIG}. Choose a model that has one.")
    if status == 404 or isinstance(cause, errors.RepositoryNotFoundError | errors.HFValidationError):
        return InputError(
            f"{setting} is not a folder, and {hub} gives no such model. "
            "Check the spelling. A private one needs HF_TOKEN."
        )
    if status in (401, 403):
        return InputError(f"{setting}: {hub} answered {status}. Set HF_TOKEN to a token that may read it.")
    if constants.HF_HUB_OFFLINE:
        return RunError(f"{setting} is not on this machine. Unset HF_HUB_OFFLINE, or give a folder.")
    if isinstance(cause, OSError) and cause.filename:
        return RunError(
            f"{setting} cannot be stored ({cause}). Set HF_HOME to a folder that you can write to."
        )
    if status:
        what = f"{hub} answered {status}"
    else:
        what = f"{hub} cannot be reached, or the download broke off ({type(cause or error).__name__})"
    return RunError(f"{setting} is not on this machine, and {what}. Repeat the command, or give a folder.")

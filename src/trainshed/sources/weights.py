"""The Orbax checkpoint or the safetensors file that `model.pretrained` names."""

from trainshed.records import Pretrained
from trainshed.sources.folders import list_files
from trainshed.sources.locations import with_home
from trainshed.store.digests import digest_of, remembered_digests


def pin_weights(name: str) -> Pretrained:
    """A manager's folder stands for its latest step."""
    from trainshed.weights.opening import open_weights  # Slow to import, and few runs need it.

    path = open_weights(with_home(name)).path.resolve()
    folder, files = (path, list_files(path)) if path.is_dir() else (path.parent, [path.name])
    digests = remembered_digests(folder, files)
    digest = digest_of(digests) if path.is_dir() else digests[path.name]
    return Pretrained(name=name, digest=digest, layers=None, hub_id=None, folder=folder, files=files)

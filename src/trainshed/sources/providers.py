"""The object stores that a source may lie in, and their addresses."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Provider:
    package: str
    extra: str | None  # That installs the package.
    example: str
    credentials: str  # Where to put them, for messages.
    endpoint: str  # What chooses the server, for messages.
    container: str = "bucket"
    max_listed: int | None = None  # Where the package ends a listing, with no error.
    options: dict[str, Any] = field(default_factory=dict)


PROVIDERS = {
    "s3": Provider(
        "s3fs",
        "s3",
        "s3://BUCKET/FOLDER",
        "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, AWS_PROFILE, or FSSPEC_S3_ANON=true if it is public",
        "AWS_ENDPOINT_URL",
    ),
    "gs": Provider(
        "gcsfs",
        "gcs",
        "gs://BUCKET/FOLDER",
        "GOOGLE_APPLICATION_CREDENTIALS, or `gcloud auth application-default login`",
        "STORAGE_EMULATOR_HOST",
        max_listed=10_000_000,
    ),
    "az": Provider(
        "adlfs",
        "azure",
        "az://CONTAINER/FOLDER",
        "AZURE_STORAGE_CONNECTION_STRING, or AZURE_STORAGE_ACCOUNT_NAME with AZURE_STORAGE_ACCOUNT_KEY "
        "or `az login`",
        "AZURE_STORAGE_ACCOUNT_NAME or AZURE_STORAGE_CONNECTION_STRING",
        container="container",
    ),
    "hf": Provider(
        "huggingface_hub",
        None,
        "hf://datasets/OWNER/NAME[@REVISION][/FOLDER]",
        "HF_TOKEN, or `hf auth login`",
        "HF_ENDPOINT and HF_HUB_OFFLINE",
        container="data set or revision",
        options={"max_workers": 1},  # One recursive listing, and not one for each folder.
    ),
}


def bucket_address(scheme: str, path: str) -> str:
    """Return the address in one spelling. Raises ValueError, which does not repeat it, if it is none."""
    provider, parts = PROVIDERS[scheme], path.rstrip("/").split("/")
    if "?" in path or "@" in parts[0] or ":" in parts[0]:
        raise ValueError(
            f"should be like {provider.example}, with no login, port or query. Credentials go in "
            f"{provider.credentials}; the server is chosen by {provider.endpoint}"
        )
    if not parts[0] or (scheme == "hf" and (parts[0] != "datasets" or len(parts) < 3)):
        raise ValueError(f"should be like {provider.example}")
    return f"{scheme}://{'/'.join(parts)}"

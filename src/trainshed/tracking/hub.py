"""Pushes files to the Hugging Face Hub. Its library is imported only when a run asks for that."""

import re
import textwrap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import field_validator

from trainshed.credentials import redact, without_login
from trainshed.errors import InputError, RunError
from trainshed.records import Record
from trainshed.settings import Settings


class HubSettings(Settings):
    """The `hub` settings. The token is not among them, since settings are logged."""

    repo: str | None = None
    private: bool = True

    @field_validator("repo")
    @classmethod
    def _is_a_repository(cls, repo: str | None) -> str | None:
        if repo is not None and not re.fullmatch(r"\w[\w.-]*/\w([\w.-]{0,94}\w)?", repo, re.ASCII):
            raise ValueError("should be OWNER/NAME, in letters, digits, _, dots and dashes")
        return repo


class Publication(Record):
    """The commit with which a model was pushed to the Hugging Face Hub."""

    repo: str
    branch: str
    commit: str
    url: str


def endpoint() -> str:
    from huggingface_hub import constants

    return without_login(constants.ENDPOINT)


def check_token(hub: HubSettings) -> None:
    """Refuse a run that has no token before it trains, and not after a night of training."""
    if hub.repo:
        from huggingface_hub import get_token

        if not get_token():
            raise InputError(
                f"hub.repo={hub.repo} needs a token that may write. Set HF_TOKEN, or run `hf auth login`."
            )


def push(hub: HubSettings, branch: str, files: Mapping[str, Path | bytes], message: str) -> Publication:
    """Commit the files to a branch of the repository, creating either if need be."""
    from huggingface_hub import CommitOperationAdd

    with _hub_api(hub) as api:
        api.create_repo(hub.repo, private=hub.private, exist_ok=True)
        if branch != "main":
            api.create_branch(hub.repo, branch=branch, exist_ok=True)
        additions = [CommitOperationAdd(name, content) for name, content in files.items()]
        commit = api.create_commit(hub.repo, additions, commit_message=message, revision=branch)
    url = f"{endpoint()}/{hub.repo}/tree/{branch}"
    return Publication(repo=str(hub.repo), branch=branch, commit=commit.oid, url=url)


def is_there(hub: HubSettings, pushed: Publication) -> bool:
    """Return whether the Hub still has the commit."""
    with _hub_api(hub) as api:
        return bool(api.revision_exists(pushed.repo, pushed.commit))


@contextmanager
def _hub_api(hub: HubSettings) -> Iterator[Any]:
    from huggingface_hub import HfApi, get_token

    try:
        yield HfApi()
    except Exception as error:  # From the library, or from any of the clients beneath it.
        cause = textwrap.shorten(redact(str(error).replace(get_token() or "\0", "***")), 400)
        is_refused = getattr(getattr(error, "response", None), "status_code", None) in (401, 403)
        first = "Set HF_TOKEN to a token that may write there, and repeat" if is_refused else "Repeat"
        raise RunError(
            f"The model is registered, but hub.repo={hub.repo} did not take it. "
            f"{first} the command, which trains nothing again.\n{cause}"
        ) from None

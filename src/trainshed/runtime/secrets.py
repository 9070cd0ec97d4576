"""Keeps credentials out of Prefect's logs, and out of the parameters of deployments' runs and schedules.

A retry reads a run's parameters anew, so an override cannot just be blanked. It moves into a Secret
block, which Prefect encrypts, and the parameter names that block.
"""

import logging
import re
from collections.abc import Sequence

from prefect import get_client
from prefect.blocks.system import Secret
from prefect.context import FlowRunContext
from prefect.utilities.asyncutils import run_coro_as_sync

from trainshed.config.overrides import redact_override
from trainshed.credentials import redact, slow_digest
from trainshed.errors import InputError

IN_A_BLOCK = re.compile(r".* \(in the Secret block (trainshed-[0-9a-f]{16})\)", re.DOTALL)
LOGGERS = ("prefect.engine", "prefect.flow_runs", "prefect.task_runs")


def overrides_to_store(overrides: Sequence[str]) -> list[str]:
    """Return the overrides, with each one that holds a credential moved into a Secret block."""
    return [text if IN_A_BLOCK.fullmatch(text) else _move_to_block(text) for text in overrides]


def overrides_as_typed(given: Sequence[str]) -> list[str]:
    """Return the overrides with their credentials, read back from the Secret blocks.

    Call it as a flow begins. A user makes a deployment's run with whatever they typed, so this also redacts
    that run's stored parameters.
    """
    context = FlowRunContext.get()
    run = context and context.flow_run
    if run and run.deployment_id and (stored := overrides_to_store(given)) != list(given):
        with get_client(sync_client=True) as client:
            client.update_flow_run(run.id, parameters=run.parameters | {"overrides": stored})
    return list(map(_read_from_block, given))


def hide_in_logs() -> None:
    """Redact Prefect's logs, which hold its address with the login and the traceback of whatever fails."""
    for name in LOGGERS:
        logging.getLogger(name).addFilter(_redact_record)


def _move_to_block(override: str) -> str:
    redacted = redact_override(override)
    if redacted == override:
        return override
    name = f"trainshed-{slow_digest(override)}"  # By content, so that a schedule's runs share one block.
    run_coro_as_sync(Secret(value=override).asave(name, overwrite=True))
    return f"{redacted} (in the Secret block {name})"


def _read_from_block(override: str) -> str:
    if not (block := IN_A_BLOCK.fullmatch(override)):
        return override
    try:
        secret: Secret[str] = run_coro_as_sync(Secret.aload(block[1]))
    except ValueError:
        raise InputError(f"{override}: Prefect has no such block. Type the override again.") from None
    return secret.get()


def _redact_record(record: logging.LogRecord) -> bool:
    whole = logging.Formatter().format(record)
    if (redacted := redact(whole)) != whole:
        record.msg, record.args, record.exc_info, record.exc_text = redacted, None, None, None
    return True

"""Parses the arguments, runs the command, and turns its errors into a message and an exit status."""

import argparse
import io
import logging
import os
import select
import sys
from collections.abc import Callable, Sequence
from importlib.metadata import version
from pkgutil import resolve_name
from typing import NoReturn

from trainshed.credentials import hiding_credentials, redact
from trainshed.errors import InputError, RunError
from trainshed.formatting import printable
from trainshed.workers.network import DEFAULT_PORT, normalize_address
from trainshed.workers.startup import tune_python_gc

# The module of trainshed.cli that holds each command's function, NAME_command.
COMMAND_MODULES = {
    **dict.fromkeys(("run", "list", "config"), "run"),
    **dict.fromkeys(("up", "deploy", "worker"), "up"),
    **dict.fromkeys(("models", "promote"), "models"),
    **dict.fromkeys(("doctor", "install-cuda"), "doctor"),
    "status": "status",
    "audit": "audit",
    "predict": "predict",
    "export": "export",
    "inspect": "inspect",
    "gc": "gc",
    "init": "init",
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status: 0, 2 for bad input, or 1 for any other failure."""
    logging.raiseExceptions = False  # Else Prefect complains of each log line that its server misses.
    tune_python_gc()
    options = _parse((sys.argv[1:] if arguments is None else arguments) or ["--help"])
    if isinstance(sys.stdout, io.TextIOWrapper):  # Its encoding may lack a letter in a class name.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with hiding_credentials():
            # The command is imported only now, so that `--help` waits for no import.
            function = f"{options.command.replace('-', '_')}_command"
            resolve_name(f"trainshed.cli.{COMMAND_MODULES[options.command]}:{function}")(options)
        print(end="", flush=True)
    except (InputError, RunError, OSError) as error:
        if isinstance(error, BrokenPipeError) and _output_is_closed():  # As under `| head`.
            # Python would complain once more as it flushes.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 1
        print("error:", "\n".join(map(printable, str(error).split("\n"))), file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        resuming = " The same command goes on from the last checkpoint." if options.command == "run" else ""
        print(f"Interrupted.{resuming}", file=sys.stderr)
        return 1
    return 0


def _parse(arguments: Sequence[str]) -> argparse.Namespace:
    """Parse the arguments. Overrides may stand on either side of a flag, which argparse does not allow."""
    parser = _parser()
    options, rest = parser.parse_known_args(arguments)
    if options.command == "predict" and rest and not options.input and not rest[0].startswith("-"):
        options.input = rest.pop(0)
    if rest and (not hasattr(options, "overrides") or any(word.startswith("-") for word in rest)):
        is_second_input = options.command == "predict" and not rest[0].startswith("-")
        hint = " (give one INPUT; labels go between commas, as in 3,7)" if is_second_input else ""
        parser.error(f"unrecognized arguments: {' '.join(rest)}{hint}")
    if rest:
        options.overrides += rest
    return options


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="trainshed",
        description="Training jobs as cached, resumable pipelines.",
        epilog="Start with: trainshed run train/digits",
    )
    parser.add_argument("--version", action="version", version=f"trainshed {version('trainshed')}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, purpose: str, takes_recipe: bool = False) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=purpose, description=f"{purpose[0].upper()}{purpose[1:]}.")
        if takes_recipe:
            added.add_argument("recipe", metavar="FLOW/RECIPE", help="see `trainshed list`")
            added.add_argument(
                "overrides",
                nargs="*",
                default=[],
                metavar="OVERRIDE",
                help="such as train.epochs=3 or model=mlp",
            )
        if name in ("run", "list", "config", "up", "deploy"):
            added.add_argument("--config-dir", metavar="DIR", help="a folder of your own recipes and models")
        return added

    init = command("init", "write a small project of your own, which runs as it is")
    init.add_argument("folder", metavar="FOLDER", help="where to write it; no file is replaced")

    run = command("run", "run a recipe, such as training or a hyperparameter search", takes_recipe=True)
    run.add_argument("--json", action="store_true", help="print the summary as JSON, and nothing else")
    run.add_argument("--dry-run", action="store_true", help="say which tasks would run, and why")
    run.add_argument("--refresh", action="store_true", help="run every task again, and discard checkpoints")

    predict = command("predict", "make predictions with a registered model, or generate images")
    predict.add_argument("model", metavar="MODEL", help="NAME (its champion), NAME/VERSION or NAME@ALIAS")
    predict.add_argument(
        "input", metavar="INPUT", nargs="?", help="a file, folder or table; or labels to generate, as in 3,7"
    )
    predict.add_argument("--question", metavar="TEXT", help="one question, in place of a file")
    predict.add_argument("--context", metavar="TEXT", help="the passage that holds its answer")
    predict.add_argument("--count", type=_at_least(1), metavar="N", help="images per label; default: 1")
    predict.add_argument("--seed", type=_at_least(0), metavar="N", help="the first image's seed; default: 0")
    predict.add_argument("--output", metavar="FILE", help="default: standard output; for images, a folder")
    predict.add_argument(
        "--format", choices=("jsonl", "csv", "tsv"), help="default: the extension of --output, or else jsonl"
    )
    predict.add_argument("--probabilities", action="store_true", help="add the probability of each class")

    export = command("export", "write a registered model as an MLflow model that needs only ONNX Runtime")
    export.add_argument("model", metavar="MODEL", help="NAME (its champion), NAME/VERSION or NAME@ALIAS")
    export.add_argument("folder", metavar="FOLDER", help="a new or empty folder")
    export.add_argument(
        "--examples", metavar="INPUT", help="inputs to check it on, as for predict; default: its test split"
    )

    models = command("models", "list the registered models' versions")
    models.add_argument("name", metavar="NAME", nargs="?", help="default: all models")
    models.add_argument("--json", action="store_true", help="print them as JSON")

    status = command("status", "show the last runs, the champion's health, held versions and the next run")
    status.add_argument("name", metavar="NAME", nargs="?", help="default: all models")
    status.add_argument("--json", action="store_true", help="print it as JSON")

    audit = command("audit", "list the examples whose labels are most likely wrong")
    audit.add_argument("model", metavar="MODEL", help="NAME (its champion), NAME/VERSION or NAME@ALIAS")
    audit.add_argument("--json", action="store_true", help="print them as JSON Lines, and nothing else")

    promote = command("promote", "make any version the champion, to override the gate or to roll back")
    promote.add_argument("name", metavar="NAME")
    promote.add_argument("version", metavar="VERSION", help="a number, or an alias such as challenger")

    inspect = command("inspect", "show the arrays of a checkpoint or a registered model")
    inspect.add_argument(
        "checkpoint",
        metavar="CHECKPOINT",
        help="an Orbax folder or _sharding file, a safetensors file or its folder, or a registered model",
    )
    inspect.add_argument("--json", action="store_true", help="print them as JSON, and nothing else")
    inspect.add_argument("--export", metavar="FILE", help="write them to a .safetensors file")

    gc = command("gc", "free cache space and old logs; champions and the files of live runs are kept")
    gc.add_argument(
        "--older-than", metavar="AGE", help="remove what was unused this long, as in 7d or 12h; default: 30d"
    )
    gc.add_argument(
        "--max-size", metavar="SIZE", help="remove the least recently used down to this size, as in 20GB"
    )
    gc.add_argument(
        "--challengers", action="store_true", help="also delete versions of that age that never were champion"
    )
    gc.add_argument("--dry-run", action="store_true", help="show what would be removed")
    gc.add_argument("--json", action="store_true", help="print that as JSON")

    command("doctor", "say what each framework can use on this machine, and what to install")
    command("install-cuda", "install the CUDA libraries of TensorFlow and of PyTorch, side by side")
    command("list", "list the recipes")
    command("config", "print the resolved config of a run", takes_recipe=True)

    up = command("up", "serve Prefect, MLflow and a deployment for each recipe")
    up.add_argument("--prefect-port", type=_port, metavar="N", help="default: 4200")
    up.add_argument("--mlflow-port", type=_port, metavar="N", help="default: 5000")

    deploy = command("deploy", "put every recipe and schedule on a Prefect work pool")
    deploy.add_argument("pool", metavar="POOL", help="the name of a process work pool")

    worker = command("worker", "serve as a worker for runs that list this host in strategy.hosts")
    worker.add_argument(
        "address", type=_address, metavar="HOST[:PORT]", help=f"this host; default port: {DEFAULT_PORT}"
    )
    return parser


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(printable(redact(message)))  # The message quotes what was typed.


def _address(text: str) -> str:
    try:
        return normalize_address(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _at_least(lowest: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if not text.isdecimal() or int(text) < lowest:
            raise argparse.ArgumentTypeError(f"{text} is not a whole number of {lowest} or more")
        return int(text)

    return whole_number


def _port(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) < 2**16:
        raise argparse.ArgumentTypeError(f"{text} is not a port from 1 to 65535")
    return int(text)


def _output_is_closed() -> bool:
    """Return whether standard output is closed. A broken pipe may also be a worker's or a server's."""
    watched = select.poll()
    try:
        watched.register(sys.stdout, select.POLLOUT)
    except io.UnsupportedOperation:
        return False
    return any(state & (select.POLLERR | select.POLLHUP) for _, state in watched.poll(0))

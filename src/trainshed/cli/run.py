"""`trainshed run`, `list` and `config`: the commands on recipes."""

import json
import sys
from argparse import Namespace

import yaml

from trainshed import api
from trainshed.cli.printing import print_rows, print_summary
from trainshed.config.folders import ConfigFolders, describe_recipe
from trainshed.config.loading import load_config
from trainshed.runtime.display import sanitize
from trainshed.runtime.summary import Summary


def run_command(options: Namespace) -> None:
    summary = api.run(
        options.recipe,
        options.overrides,
        dry_run=options.dry_run,
        refresh=options.refresh,
        config_dir=options.config_dir,
    )
    if not summary["tasks"]:  # Under torchrun, only rank 0 has a summary.
        return
    if options.json:
        print(json.dumps(summary))
    else:
        print_summary(Summary.model_validate(summary))


def list_command(options: Namespace) -> None:
    recipes = ConfigFolders.from_config_dir(options.config_dir).recipes()
    print_rows([(name, describe_recipe(file)) for name, file in recipes.items()])


def config_command(options: Namespace) -> None:
    config = load_config(options.recipe, options.overrides, options.config_dir)
    yaml.safe_dump(config.redacted(), sys.stdout, sort_keys=False, allow_unicode=True)
    for text in config.warnings:
        print(sanitize(f"warning: {text}"), file=sys.stderr)

"""Work that every fork would repeat, done once in its server. None of it may start a thread or a device."""

import importlib
import inspect
import sqlite3
import tempfile
from contextlib import suppress
from pathlib import Path

# Modules whose functions run inside the training step.
TRACED = {
    "trainshed.engines.keras.losses": ["loss_and_accuracy", "log_probabilities"],
    "trainshed.engines.keras.step": [
        "for_each_replica",
        "_differentiate",
        "_update_replica",
        "_validate_replica",
    ],
    "trainshed.problems.images.train": ["_scale", "measure", "log_probabilities"],
    "trainshed.problems.jets.train": ["_outputs", "log_probabilities", "measure"],
}


def keras():
    """AutoGraph rewrites the source of each traced function, and remembers it for the process's life."""
    from tensorflow.python.autograph.core.converter import ConversionOptions, ProgramContext
    from tensorflow.python.autograph.impl.api import _convert_actual
    from tensorflow.python.eager.context import context_safe

    as_a_callee = ProgramContext(ConversionOptions(recursive=True, optional_features=None))
    for name, functions in TRACED.items():
        module = importlib.import_module(name)
        classes = [each for _, each in inspect.getmembers(module, inspect.isclass) if each.__module__ == name]
        assert set(functions) <= {name for owner in (module, *classes) for name in vars(owner)}, name
        for owner in (module, *classes):
            for function in vars(owner).keys() & functions:
                _convert_actual(getattr(owner, function), as_a_callee)
    assert not getattr(context_safe(), "_initialized", False), "its forks could not choose their devices"


def plots():
    """A process's first figure loads fonts and fills Matplotlib's caches."""
    from trainshed.plotting import plot_curves

    with tempfile.TemporaryDirectory() as folder:
        plot_curves({"train_loss": [1, 0.5], "val_accuracy": [0.5, 1]}, 1, Path(folder) / "curves.png")


def flow():
    import sqlalchemy.orm

    import trainshed

    spare_the_disk()
    sqlalchemy.orm.configure_mappers()
    trainshed.run("train/digits", ["seed=1"], dry_run=True)  # Loads Hydra's plugins, and parses our source.


def spare_the_disk():
    """SQLite's wait for the disk guards against a power cut, and changes nothing about a kill."""
    import sqlalchemy

    @sqlalchemy.event.listens_for(sqlalchemy.Engine, "connect")
    def never_wait(connection, _):
        if isinstance(connection, sqlite3.Connection):
            with suppress(sqlite3.DatabaseError):  # A damaged file is for the product to find.
                connection.execute("PRAGMA synchronous = OFF")

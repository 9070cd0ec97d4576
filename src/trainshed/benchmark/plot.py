"""Plots training time against the number of devices, beside ideal scaling."""

from pathlib import Path

import numpy as np

from trainshed.benchmark.figures import Figures, by_kind_of_batch
from trainshed.benchmark.points import BATCH_NAMES
from trainshed.benchmark.report import simulation_notice
from trainshed.plotting import saving_figure


def plot_scaling(points: list[Figures], path: Path) -> None:
    kinds = by_kind_of_batch(points)
    longest = max(point.ten_epochs_seconds for point in points)
    unit, seconds = ("minutes", 60) if longest > 300 else ("seconds", 1)
    with saving_figure(path, 3 + 4.2 * len(kinds), 4.6) as figure:
        figure.suptitle(
            "\n".join(filter(None, [f"On {points[0].hardware}", simulation_notice(points)])), size=10
        )
        panels = figure.subplots(1, len(kinds), sharey=True, squeeze=False)[0]
        for axes, (kind, (one, *several)) in zip(panels, kinds.items(), strict=True):
            for strategy in dict.fromkeys(point.strategy for point in several or [one]):
                line = [one, *(point for point in several if point.strategy == strategy)]
                times = np.array([point.ten_epochs_seconds / seconds for point in line])
                errors = [point.examples_per_second_spread / point.examples_per_second for point in line]
                devices = [point.devices for point in line]
                axes.errorbar(devices, times, times * errors, marker="o", capsize=3, label=strategy)
            counts = np.geomspace(1, max(point.devices for point in points))
            ideal = one.ten_epochs_seconds / seconds / counts
            axes.plot(counts, ideal, "--", color="grey", label="ideal, on real devices")
            ticks = {point.devices: "\nsimulated" if point.simulated else "" for point in [one, *several]}
            axes.set_xticks(list(ticks), [f"{count}{mark}" for count, mark in ticks.items()])
            axes.set(title=BATCH_NAMES[kind].capitalize(), xlabel="devices")
            axes.grid(alpha=0.3)
            axes.legend()
        panels[0].set(ylabel=f"projected {unit} for 10 epochs", ylim=(0, None))

"""From given timings to figures and a verdict."""

import pytest

from trainshed.benchmark.figures import combine_timings, compare, scaling_verdict
from trainshed.benchmark.points import Point, Timing
from trainshed.benchmark.report import as_markdown
from trainshed.workers.strategies import StrategySettings


def timing(devices=1, rate=100.0, **figures):
    defaults = {
        "strategy": "mirrored",
        "kind": "GPU",
        "simulated": False,
        "hardware": "a GPU",
        "batch_size": 64,
        "steps": 3,
        "train_examples": 1000,
        "held_out_examples": 0,
        "rates": [0.9 * rate, rate, 1.1 * rate],
        "tracing_seconds": 1,
        "warmup_seconds": 1,
        "input_wait_share": 0.01,
        "update_share": 0.02,
        "peak_memory_mb": 100,
        "scores": {},
        "baseline": {},
    }
    return Timing(devices=devices, **defaults | figures)


def figures(*timings):
    points = [
        Point(StrategySettings(devices=each.devices), "global" if each.devices > 1 else None)
        for each in timings
    ]
    return compare(points, timings)


def test_the_classic_four_gpu_run_comes_to_a_third_of_the_ideal():
    one, four = figures(timing(4, 10_000 / 49.59), timing(1, 10_000 / 64.75))
    assert (one.speedup, one.efficiency) == (1, 1)
    assert (one.ten_epochs_seconds, four.ten_epochs_seconds) == pytest.approx((64.75, 49.59))
    assert (four.speedup, four.efficiency) == pytest.approx((1.306, 0.326), abs=1e-3)
    assert four.examples_per_second_spread == pytest.approx(0.1 * four.examples_per_second)


@pytest.mark.parametrize(
    ("four", "verdict"),
    [
        ({"rate": 360}, "scaling well"),
        ({"rate": 360, "input_wait_share": 0.5}, "scaling well"),
        ({"rate": 100, "input_wait_share": 0.7}, "bound by input"),
        ({"rate": 130, "update_share": 0.6}, "bound by communication"),
        ({"rate": 130, "update_share": 0.65, "input_wait_share": 0.26}, "bound by communication"),
        ({"rate": 130}, "bound by the devices themselves"),
        ({"rate": 400, "simulated": True}, "no loss to input or communication"),
        ({"rate": 95, "simulated": True, "update_share": 0.3}, "no loss to input or communication"),
        ({"rate": 95, "simulated": True, "input_wait_share": 0.7}, "bound by input"),
        ({"rate": 50, "simulated": True, "update_share": 0.5}, "bound by communication"),
    ],
)
def test_the_verdict_follows_from_the_figures(four, verdict):
    points = figures(timing(4, **four), timing())
    said = scaling_verdict(points)
    assert said.startswith(f"mirrored, fixed global batch: {verdict}. ")
    assert ("simulated" in said) == ("efficiency" not in said) == four.get("simulated", False)
    assert ("not GPU scaling" in as_markdown(points, said)) == four.get("simulated", False)


def test_the_verdict_takes_each_strategy_on_the_most_real_devices_the_quickest_first():
    slow, quick = timing(2, 110, strategy="central_storage"), timing(2, 190)
    first, second = scaling_verdict(
        figures(timing(4, 80, simulated=True), slow, quick, timing())
    ).splitlines()
    assert "scaling well. On 2 GPUs it is 1.90 times as fast as one device (95% efficiency)" in first
    assert second.startswith("central_storage, fixed global batch: ")


def test_the_optimizers_own_time_is_not_called_communication():
    said = scaling_verdict(figures(timing(4, 130, update_share=0.7), timing(update_share=0.5)))
    assert "bound by the devices themselves" in said
    assert "5% of a step goes on keeping the devices in step" in said


def test_one_device_alone_gives_no_verdict_on_scaling():
    assert "no verdict on scaling" in scaling_verdict(figures(timing()))
    assert "bound by input" in scaling_verdict(figures(timing(input_wait_share=0.6)))


@pytest.mark.parametrize(("kind", "memory"), [("CPU", 300), ("GPU", 200)])
def test_a_jobs_wait_is_its_worst_workers(kind, memory):
    job = combine_timings([timing(kind=kind), timing(kind=kind, input_wait_share=0.5, peak_memory_mb=200)])
    assert (job.input_wait_share, job.peak_memory_mb) == (0.5, memory)

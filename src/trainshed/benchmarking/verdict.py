"""Says what holds more devices back, from the figures alone."""

from collections.abc import Sequence

from trainshed.benchmarking.figures import Figures, by_kind_of_batch
from trainshed.benchmarking.points import BATCH_NAMES

GOOD_SHARE_OF_IDEAL = 0.8
MUCH_WAITING = 0.25


def verdict_on(points: Sequence[Figures]) -> str:
    """A line for each kind of batch and each strategy on the most devices, the quickest first."""
    lines = []
    for kind, series in by_kind_of_batch(points).items():
        most = max(map(_reach, series))
        judged = sorted((each for each in series if _reach(each) == most), key=lambda each: -each.speedup)
        lines += [f"{each.strategy}, {BATCH_NAMES[kind]}: {_judge(each, series[0])}" for each in judged]
    return "\n".join(lines)


def _reach(point: Figures) -> tuple[bool, bool, int]:
    """Real devices say more than a larger number of simulated ones."""
    return point.devices > 1, not point.simulated, point.devices


def _step_seconds(point: Figures) -> float:
    return point.batch_size / point.examples_per_second


def _judge(point: Figures, one: Figures) -> str:
    waiting = f"{point.input_wait_share:.0%} of the time goes on waiting for batches"
    if point.devices == 1:
        if point.input_wait_share >= MUCH_WAITING:
            return f"bound by input. On one device, {waiting}."
        return f"no verdict on scaling, since only one device was timed. {waiting}."

    # Simulated devices add no hardware, so the most that they can do is to lose nothing.
    reached = point.speedup if point.simulated else point.efficiency
    devices = f"{point.devices} {'simulated ' if point.simulated else ''}{point.kind}s"
    facts = f"On {devices} it is {point.speedup:.2f} times as fast as one device"
    facts += "" if point.simulated else f" ({point.efficiency:.0%} efficiency)"
    if point.simulated and point.fixed_batch == "per_device" and point.speedup > 1:
        facts += " (its batch is larger, on the same hardware)"
    # One device's update is the optimizer alone. The rest is the cost of having several.
    alone = one.update_share * _step_seconds(one) / _step_seconds(point)
    exchanging = max(point.update_share - alone, 0)
    updating = f"{exchanging:.0%} of a step goes on keeping the devices in step"
    if reached >= GOOD_SHARE_OF_IDEAL and not point.simulated:
        return f"scaling well. {facts}."
    lost = 1 - reached
    waits_most = point.input_wait_share >= exchanging
    if waits_most and point.input_wait_share >= (lost / 2 if reached < GOOD_SHARE_OF_IDEAL else MUCH_WAITING):
        return f"bound by input. {facts}, and {waiting}. Make the input lighter before you add devices."
    if reached >= GOOD_SHARE_OF_IDEAL:
        return f"no loss to input or communication. {facts}. Only real devices can show scaling."
    if exchanging >= lost / 2:
        return (
            f"bound by communication. {facts}, and {updating}. A larger batch would make that share smaller."
        )
    return (
        f"bound by the devices themselves. {facts}; only {waiting}, and {updating}. "
        f"{'They compete for the same hardware' if point.simulated else 'Each does too little in a step'}."
    )

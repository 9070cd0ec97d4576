"""Sampling, pruning and scheduling, with a formula in place of training."""

import random
import threading
import time

import pytest

from trainshed.events import check_cancelled
from trainshed.search.scheduler import Proposer, run_trials
from trainshed.search.space import Choices, Interval, SearchSettings
from trainshed.search.trials import Trial

SPACE = {"x": Interval(1e-3, 10, is_log=True, is_whole=False), "sizes": Choices([[1], [1, 2]])}


def run(slot, number, point, should_prune):
    time.sleep(random.random() / 200)
    loss = abs(point.get("x", 0) - 1) + len(point["sizes"])
    trial = Trial(number=number, point=point, overrides=[], curves={"val_loss": [loss + 1, loss + 0.5]})
    if should_prune and should_prune(trial):
        return trial.model_copy(update={"status": "pruned"})
    return trial.model_copy(update={"status": "completed", "metrics": {"val_loss": loss}})


def search(space=SPACE, slots=3, run=run, **settings):
    proposer = Proposer(space, SearchSettings(recipe="", **settings), slots)
    return run_trials(proposer, range(slots), run, capacity=lambda: slots)


@pytest.mark.parametrize("sampler", ["random", "tpe"])
def test_the_same_trials_come_again_in_whatever_order_they_end_and_more_extend_them(sampler):
    first, longer = (search(sampler=sampler, prune=True, trials=count) for count in (14, 18))
    assert longer[:14] == first
    assert {trial.status for trial in first} == {"completed", "pruned"}
    assert all(1e-3 <= trial.point["x"] <= 10 for trial in first)
    assert search(sampler=sampler, trials=2, seed=1)[0].point != first[0].point


@pytest.mark.parametrize(("direction", "sizes"), [("auto", [1]), ("max", [1, 2])])
def test_tpe_goes_where_the_scores_are_good(direction, sizes):
    space = SPACE | {"x": Interval(0.9, 1.1, is_log=False, is_whole=False)}
    late = search(space, slots=1, sampler="tpe", trials=30, direction=direction)[10:]
    assert sum(trial.point["sizes"] == sizes for trial in late) >= 14


@pytest.mark.parametrize("sampler", ["grid", "random", "tpe"])
def test_no_point_is_tried_twice(sampler):
    sizes = [[1] * count for count in range(9)]
    assert (
        sorted(trial.point["sizes"] for trial in search({"sizes": Choices(sizes)}, sampler=sampler)) == sizes
    )


def test_pruning_is_off_by_default_and_waits_for_enough_trials_and_epochs():
    def statuses(**settings):
        space = {"sizes": Choices([[1] * count for count in (2, 3, 4, 5, 1)])}
        return "".join(trial.status[0] for trial in search(space, slots=1, **settings))

    assert statuses() == statuses(prune=True, prune_from_epoch=3) == "ccccc"
    assert statuses(prune=True) == "cccpc"
    assert statuses(prune=True, prune_after_trials=1) == "cpppc"


def test_each_slot_has_one_trial_at_a_time_and_all_slots_work_at_once():
    together, busy = threading.Barrier(3, timeout=30), set()

    def exclusive(slot, *proposal):
        assert slot not in busy
        busy.add(slot)
        together.wait()
        busy.remove(slot)
        return run(slot, *proposal)

    assert [trial.number for trial in search(run=exclusive, sampler="random", trials=6)] == [1, 2, 3, 4, 5, 6]


def test_where_room_is_lost_the_warm_slot_takes_the_rest():
    used = {}

    def fail_first(slot, number, *proposal):
        used[number] = slot
        return run(slot, number, *proposal).model_copy(update={"status": "failed"} if number == 1 else {})

    proposer = Proposer(SPACE, SearchSettings(recipe="", sampler="random", trials=5), 2)
    rooms = iter([2, 2])
    run_trials(proposer, "ab", fail_first, capacity=lambda: next(rooms, 1))
    assert used == {1: "a", 2: "b", 3: "b", 4: "b", 5: "b"}


def test_an_unforeseen_error_stops_the_other_slots():
    def endless(slot, number, *_):
        while number != 2:
            check_cancelled()
            time.sleep(0.01)
        raise LookupError

    with pytest.raises(LookupError):
        search(run=endless, sampler="random")

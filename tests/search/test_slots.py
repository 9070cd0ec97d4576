import pytest

from trainshed import InputError
from trainshed.engines.planning import plan_devices
from trainshed.records import Gpu, Machine
from trainshed.search.scheduler import allocate_slots
from trainshed.search.space import SearchSettings
from trainshed.workers.strategies import StrategySettings


def shares(cores, gpus=0, devices=None, **settings):
    strategy = StrategySettings(devices=devices)
    machine = Machine(tuple(Gpu("GPU", 8, str(slot)) for slot in range(gpus)), "here", "")
    planned = plan_devices(strategy, [machine], None, "auto")
    found = allocate_slots(SearchSettings(recipe="", **settings), strategy, planned, list(range(cores)))
    return [(share.cpus, share.gpus) for share in found]


def test_cores_are_shared_out_and_a_trials_count_does_not_follow_the_number_of_slots():
    assert shares(2) == [((0,), ()), ((1,), ())]
    assert shares(2, parallel=1) == [((0,), ())]
    assert shares(5, cpus_per_trial=2) == [((0, 1), ()), ((2, 3), ())]
    assert [len(cpus) for cpus, _ in shares(64)] == [8] * 8
    assert len(shares(64, cpus_per_trial=1)) == 64
    with pytest.raises(InputError, match="cpus_per_trial=3 is more than the 2 core"):
        shares(2, cpus_per_trial=3)


def test_each_trial_gets_the_gpus_that_its_strategy_asks_for():
    assert shares(4, gpus=2) == [((0, 1), (0,)), ((2, 3), (1,))]
    assert [gpus for _, gpus in shares(8, gpus=5, devices=2)] == [(0, 1), (2, 3)]
    assert [gpus for _, gpus in shares(8, gpus=2, trials_per_gpu=2)] == [(0,), (1,), (0,), (1,)]
    assert [gpus for _, gpus in shares(8, gpus=4, devices="GPU:2")] == [(2,)]
    assert [gpus for _, gpus in shares(2, gpus=4, devices="CPU")] == [(), ()]
    assert (len(shares(2, gpus=4)), len(shares(2, gpus=4, cpus_per_trial=1))) == (4, 2)

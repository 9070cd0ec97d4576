"""Every plan against one plain process."""

import itertools
from contextlib import closing

import numpy as np
import pytest

from made_questions import made_questions, write_lines
from trainshed.engines.planning import plan_ranks
from trainshed.errors import InputError, RunError
from trainshed.events import Metrics
from trainshed.problems.qa.prepared import PreparedSplit
from trainshed.problems.qa.settings import Train
from trainshed.settings import ModelSettings
from trainshed.weights.pretrained import pin_transformer
from trainshed.workers.group import Workers
from trainshed.workers.strategies import ParallelSettings

BATCH = 8
SETTINGS = {"epochs": 2, "batch_size": BATCH, "lr": 1e-3, "max_grad_norm": 2}
# They move all logits alike, so their gradient is rounding noise, which Adam makes steps of.
SHIFTS = ("qa_outputs.bias", "layer.2.output.LayerNorm.bias", "layer.2.output_layer_norm.bias")
TWO_STAGES = {"layers_per_stage": [1, 2]}
EVERYTHING = {"replicas": 2, "shard_optimizer": True, **TWO_STAGES}


@pytest.fixture(scope="module")
def questions(scratch):
    return write_lines(scratch / "questions.jsonl", made_questions(40, unanswerable=0.2))


@pytest.fixture(scope="module")
def dataset(prepare, questions):
    """Its last batch has one window, which is fewer than the replicas and the stages."""
    datasets = (prepare(questions, train_limit=limit) for limit in range(14, 30))
    return next(each for each in datasets if len(lengths_of(each)) % BATCH == 1)


def lengths_of(dataset):
    return PreparedSplit(dataset.folder, "train").windows.lengths


def starting_from(pretrained, dropout=0.0, target="trainshed.problems.qa.encoder.encoder"):
    return ModelSettings(target=target, options={"dropout": dropout}, pretrained=pretrained)


@pytest.fixture(scope="module")
def call(scratch, worker, dataset, tiny_bert):
    """Runs a function of `on_torch` under a plan."""
    machine = worker.call("trainshed.engines.torch.diagnostics:describe_machine")

    def call(function, plan, settings, **more):
        parallel, train = ParallelSettings(device="cpu", **plan), Train(**SETTINGS | settings)
        devices = plan_ranks(parallel, [machine] * parallel.processes, BATCH, train.precision)
        job = {"dataset": dataset, "devices": devices, "model": starting_from(tiny_bert), "settings": train}
        with closing(Workers(scratch / "plan.log")) as workers:
            group = worker if devices.count == 1 else workers.on(devices)
            return group.call_each(f"on_torch:{function}", **job | more)

    return call


@pytest.fixture(scope="module")
def train(call, scratch):
    numbers = itertools.count()
    return lambda plan, settings={}, **more: call(
        "train", plan, settings, **{"checkpoints": scratch / f"checkpoints-{next(numbers)}"} | more
    )[0]


@pytest.fixture(scope="module")
def plain(worker, dataset, tiny_bert):
    return train_plainly(worker, dataset, tiny_bert)


def train_plainly(worker, dataset, pretrained):
    job = {"dataset": dataset, "model": starting_from(pretrained), "settings": Train(**SETTINGS)}
    return worker.call("on_torch:train_plainly", **job)


def furthest(weights, others):
    assert weights.keys() == others.keys()
    return max(np.abs(weights[name] - others[name]).max() for name in weights if not name.endswith(SHIFTS))


@pytest.mark.parametrize(
    ("plan", "settings"),
    [
        pytest.param({}, {}, id="one process"),
        pytest.param({}, {"micro_batch_size": 3}, id="accumulation"),
        pytest.param({}, {"recompute": True}, id="recomputation"),
        pytest.param({"replicas": 2}, {}, id="2 replicas"),
        pytest.param({"replicas": 2, "shard_optimizer": True}, {"micro_batch_size": 3}, id="sharding"),
        pytest.param(TWO_STAGES, {"micro_batch_size": 3}, id="2 stages"),
        pytest.param({"replicas": 2, **TWO_STAGES}, {}, id="2 x 2"),
        pytest.param({"layers_per_stage": [0, 2, 1]}, {"recompute": True}, id="embeddings alone"),
        pytest.param(EVERYTHING, {"recompute": True}, id="everything"),
    ],
)
def test_a_plan_gives_the_weights_and_losses_of_one_plain_process(plan, settings, train, plain, heard):
    trained = train(plan, settings)
    assert furthest(plain["start"], plain["model"]) > 1e-3
    assert furthest(trained["model"], plain["model"]) < 1e-5
    assert trained["curves"]["train_loss"] == pytest.approx(plain["train_loss"], abs=1e-5)
    assert trained["curves"]["val_loss"][-1] == pytest.approx(plain["val_loss"], abs=1e-5)
    idle = [
        event.values.get("pipeline_idle_share")
        for event in heard
        if isinstance(event, Metrics) and event.step
    ]
    assert [bool(share and 0 < share < 1) for share in idle] == ["layers_per_stage" in plan] * 2


@pytest.mark.parametrize(
    ("kind", "tokenizer"),
    [
        ("distilbert", "distilbert/distilbert-base-cased-distilled-squad"),
        ("roberta", "FacebookAI/roberta-base"),
    ],
)
def test_other_encoders_train_in_stages_too(
    kind, tokenizer, train, worker, prepare, questions, on_the_hub, tmp_path
):
    on_the_hub(tokenizer)
    worker.call(
        "on_torch:make_encoder", folder=tmp_path / kind, kind=kind, tokenizer=tokenizer, type_vocab_size=1
    )
    pretrained = pin_transformer(str(tmp_path / kind))
    dataset = prepare(questions, pretrained, train_limit=8)
    trained = train(TWO_STAGES, {"micro_batch_size": 3}, dataset=dataset, model=starting_from(pretrained))
    assert furthest(trained["model"], train_plainly(worker, dataset, pretrained)["model"]) < 1e-5


def test_an_encoder_whose_layers_share_weights_trains_whole_but_not_in_stages(
    train, worker, dataset, tmp_path
):
    worker.call(
        "on_torch:make_encoder",
        folder=tmp_path / "deberta",
        kind="deberta-v2",
        relative_attention=True,
        pos_att_type=["p2c", "c2p"],
    )
    pretrained = pin_transformer(str(tmp_path / "deberta"))
    model = starting_from(pretrained)
    assert (
        furthest(train({}, model=model)["model"], train_plainly(worker, dataset, pretrained)["model"]) < 1e-5
    )
    with pytest.raises(InputError, match=r"no one stage can own: encoder.rel_embeddings.weight"):
        train(TWO_STAGES, model=model)


def test_a_process_holds_its_own_layers_and_moments_and_computes_no_envelope(call, plain, dataset):
    first, last, first_again, last_again = ranks = call("watch_one_update", EVERYTHING, {"recompute": True})
    early = {name for name in plain["model"] if "embeddings" in name or ".layer.0." in name}
    assert (first["weights"], last["weights"]) == (early, plain["model"].keys() - early)
    assert first["values"] + last["values"] == sum(each.size for each in plain["model"].values())
    for one, other in ((first, first_again), (last, last_again)):
        assert one["moments"] and other["moments"]
        assert one["moments"] ^ other["moments"] == one["weights"]
    # Each window at its own length, and twice: once forward, and once recomputed.
    own = [(1, length) for length in lengths_of(dataset)[:BATCH:2]]
    assert sorted(first["shapes"]) == sorted(last["shapes"]) == sorted(2 * own)
    assert set().union(*(rank["listens_on"] for rank in ranks)) == {"127.0.0.1"}


def test_gradients_leave_during_the_backward_pass_even_if_another_replica_has_no_rows(call):
    [(_, alone)] = call("sum_in_buckets", {}, {})
    (first, weights), (second, _) = call("sum_in_buckets", {"replicas": 2}, {"micro_batch_size": 3})
    assert first[0] == 0 and first[1] == first[2] > 3
    assert second == [0, first[1], 0]
    assert furthest(weights, alone) < 1e-5


def test_muon_is_the_same_when_sharded_and_in_stages(train):
    settings = {"optimizer": "muon"}
    assert furthest(train({}, settings)["model"], train(EVERYTHING, settings)["model"]) < 1e-4


def test_compiled_layers_share_a_few_graphs_and_give_the_same_weights(call, plain, scratch, tmp_path):
    [trained] = call("train_compiled", {}, {"compile": True}, checkpoints=tmp_path)
    assert furthest(trained["model"], plain["model"]) < 1e-5
    assert 0 < trained["graphs"] < 8
    assert trained["cache"].startswith(str(scratch / "home" / "cache"))


def test_float16_lowers_its_loss_scale_on_every_stage_and_skips_nothing(call):
    first, last = call("watch_one_update", TWO_STAGES, {"precision": "fp16"})
    assert first["types"] == last["types"] == {"torch.float16"}
    assert 1 < first["loss_scale"] == last["loss_scale"] < 2**25
    assert first["is_finite"] and last["is_finite"] and first["moments"]


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_stays_near_float32(precision, train, plain):
    losses = train({}, {"precision": precision})["curves"]["train_loss"]
    assert 1e-6 < np.abs(losses - plain["train_loss"]).max() < 0.02


@pytest.mark.parametrize(("plan", "optimizer"), [({}, "sgd"), (EVERYTHING, "adamw")])
def test_a_resumed_job_ends_as_an_unbroken_one(plan, optimizer, train, tiny_bert, dataset, tmp_path):
    settings = {"optimizer": optimizer, "checkpoint_seconds": 0, "patience": 1, "epochs": 3}
    job = {"model": starting_from(tiny_bert, dropout=0.1)}
    unbroken = train(plan, settings, checkpoints=tmp_path / "unbroken", **job)
    in_second_epoch = len(lengths_of(dataset)) // BATCH + 3
    assert train(plan, settings, checkpoints=tmp_path, stop_after=in_second_epoch, **job) is None
    newest = max(tmp_path.glob("step-*"))
    newest.write_bytes(newest.read_bytes()[:-50])
    resumed = train(plan, settings, checkpoints=tmp_path, **job)
    assert resumed["resumed_from_step"] == in_second_epoch - 1
    assert furthest(resumed["model"], unbroken["model"]) == 0
    assert resumed["curves"] == unbroken["curves"]


def test_early_stopping_keeps_the_best_epoch(train):
    settings = {"lr": 0.2, "schedule": "constant", "epochs": 30, "patience": 1}
    stopped = train(TWO_STAGES, settings)
    assert stopped["kept_epoch"] == len(stopped["curves"]["val_loss"]) - 1
    shorter = train(TWO_STAGES, settings | {"epochs": stopped["kept_epoch"], "patience": None})
    assert furthest(stopped["model"], shorter["model"]) == 0


def test_failures_name_the_setting_to_change(train, tiny_bert, prepare, questions):
    one_update = {"lr": 1e30, "epochs": 1, "schedule": "constant"}
    with pytest.raises(RunError, match="loss became"):  # And no validation rows to show it.
        train({}, one_update, dataset=prepare(questions, train_limit=1, val_share=0))
    with pytest.raises(RunError, match=r"loss became nan at step \d+. Lower train.lr"):
        train({}, {"lr": 1e30})
    with pytest.raises(RunError, match=r"out of memory on 4 windows at once. Set train.micro_batch_size=2"):
        train(TWO_STAGES, {"micro_batch_size": 4}, model=starting_from(tiny_bert, target="on_torch.cramped"))


@pytest.mark.slow
def test_an_epoch_has_each_window_once_and_next_to_no_padding():
    from trainshed.engines.torch.objective import training_batches  # It loads PyTorch.

    lengths = np.clip(np.random.default_rng(0).lognormal(5, 0.35, 5003), 30, 384).astype(int)
    first, second = (training_batches(len(lengths), lengths, 12, seed=0, epoch=epoch) for epoch in range(2))
    assert sorted(np.concatenate(first)) == list(range(5003))
    assert sum(len(rows) * lengths[rows].max() for rows in first) < 1.02 * lengths.sum()
    assert not {frozenset(rows) for rows in first} & {frozenset(rows) for rows in second}

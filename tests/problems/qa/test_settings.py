import json

import pytest

from trainshed.config.loading import check_against_machine, load_config
from trainshed.engines.planning import plan_ranks, resolve_stages
from trainshed.errors import InputError
from trainshed.records import Gpu, Machine, Pretrained
from trainshed.workers.strategies import ParallelSettings

IPU_PLAN = {
    "layers_per_ipu": [0, 4, 4, 4],
    "ipus_per_replica": 4,
    "replication_factor": {"pod16": 4, "default": 2},
    "gradient_accumulation_steps": 16,
    "replicated_tensor_sharding": True,
    "recompute_checkpoint_every_layer": True,
    "matmul_proportion": 0.22,
    "enable_half_partials": True,
}


@pytest.mark.parametrize(
    ("recipe", "pretrained", "batch_size", "lr", "stages"),
    [
        ("squad", "google-bert/bert-base-uncased", 12, 3e-5, None),
        ("squad-large", "google-bert/bert-large-uncased", 256, 2e-4, [3, 7, 7, 7]),
    ],
)
def test_the_recipes_have_the_published_settings(recipe, pretrained, batch_size, lr, stages):
    config = load_config(f"finetune/{recipe}")
    assert (config.model.options["pretrained"], config.parallel.layers_per_stage) == (
        pretrained,
        stages,
    )
    assert (config.train.batch_size, config.train.lr, config.train.epochs) == (batch_size, lr, 2)


@pytest.mark.parametrize(
    ("recipe", "override", "message"),
    [
        ("finetune/qa", "seed=1", "data.source must be set"),
        ("finetune/squad", "parallel.replica=2", r"Did you mean parallel.replicas\?"),
        ("finetune/squad", "replicas=2", r"Did you mean parallel.replicas\?"),
        ("finetune/squad", "parallel.replicas=5", "Use 10 or 15, or set parallel.replicas=3 or 4"),
        ("finetune/squad", "parallel.replicas=65", "the most is 64"),
        ("finetune/squad", "parallel.layers_per_stage=4", r"as in \[3,7,7,7\]"),
        ("finetune/squad", "strategy=mirrored", "strategy is for Keras"),
        ("finetune/squad", "model=mlp", "needs a model that answers questions"),
        ("finetune/squad", "data=digits", "needs a model that classifies images"),
        ("finetune/squad", "data.window=128", "Set data.stride=42"),
        ("finetune/squad", "data.test_share=1", "set train.epochs=0"),
        ("finetune/squad", "hub.repo=mine", "OWNER/NAME"),
        ("finetune/squad", "hub.token=hf_secret", "^hub.token is not a setting[^_]*$"),
        ("train/digits", "data=squad", "needs a model that answers questions"),
        ("train/digits", "parallel.replicas=2", "parallel is for PyTorch"),
    ],
)
def test_a_wrong_setting_is_refused_with_the_way_out(recipe, override, message):
    with pytest.raises(InputError, match=message):
        load_config(recipe, [override])


def planned(tmp_path, *overrides, **changes):
    (tmp_path / "ipu_config.json").write_text(json.dumps(IPU_PLAN | changes))
    return load_config("finetune/squad-large", [f"parallel.ipu_config={tmp_path}", *overrides])


def test_an_ipu_config_is_the_plan_and_what_is_typed_wins(tmp_path):
    config = planned(tmp_path)
    parallel = config.parallel
    assert (parallel.layers_per_stage, parallel.replicas, parallel.shard_optimizer) == ([0, 4, 4, 4], 2, True)
    assert (config.train.batch_size, config.train.micro_batch_size, config.train.recompute) == (256, 8, True)
    [ignored] = config.warnings
    assert ignored.endswith("off an IPU: enable_half_partials, matmul_proportion.")

    typed = planned(tmp_path, "parallel.replicas=1", "train.recompute=false", gradient_accumulation_steps=512)
    assert (typed.parallel.replicas, typed.train.recompute, typed.train.micro_batch_size) == (
        1,
        False,
        1,
    )
    assert "the batch stays train.batch_size=256" in typed.warnings[1]
    assert planned(tmp_path, layers_per_ipu=[-1]).parallel.layers_per_stage == [-1] * 4


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"ipus_per_replica": 2}, "ipus_per_replica=2, but its layers_per_ipu lists 4"),
        ({"replication_factor": 0}, "ipu_config=.* gives parallel.replicas=0"),
        ({"replication_factor": {"pod4": 1}}, "no default"),
        ({"gradient_accumulation_steps": "many"}, "should be a whole number"),
    ],
)
def test_a_wrong_ipu_config_is_named(changes, message, tmp_path):
    with pytest.raises(InputError, match=message):
        planned(tmp_path, **changes)


def test_stages_must_add_up_to_the_models_layers(tmp_path):
    def fitted(*counts):
        pretrained = Pretrained(name="bert", digest="", layers=12, hub_id=None, folder=tmp_path)
        return resolve_stages(ParallelSettings(layers_per_stage=list(counts)), pretrained).layers_per_stage

    assert (fitted(1, -1, -1), fitted(12), fitted(0, 12)) == ([1, 5, 6], None, [0, 12])
    with pytest.raises(
        InputError, match=r"places 24 layers, and model.pretrained=bert has 12. Use \[3,3,3,3\]"
    ):
        fitted(3, 7, 7, 7)


def test_each_process_gets_a_gpu_of_its_own_and_the_precision_that_it_has():
    def plan(gpus, generation, precision="auto", hosts="aaaa", **more):
        machines = [Machine((Gpu("", generation, ""),) * gpus, host, "") for host in hosts]
        return plan_ranks(
            ParallelSettings(replicas=2, layers_per_stage=[1, 1], **more), machines, 8, precision
        )

    assert plan(4, 8).describe() == "2 replicas of 2 stages on 4 GPUs, mixed_bfloat16"
    assert (plan(2, 7, hosts="aabb").precision, plan(2, 7, hosts="aabb").all_reduce) == (
        "mixed_float16",
        "nccl",
    )
    assert plan(1, 8, device="cpu").describe() == "2 replicas of 2 stages on 4 simulated CPUs, float32"
    assert not plan(0, 0, hosts="abcd").simulated
    with pytest.raises(InputError, match=r"4 processes on a machine with 2 GPU"):
        plan(2, 8)
    with pytest.raises(InputError, match="Use mixed_float16"):
        plan(4, 7, "mixed_bfloat16")


def test_torchruns_processes_fill_the_plan(monkeypatch):
    launch = {
        "RANK": 0,
        "WORLD_SIZE": 8,
        "LOCAL_WORLD_SIZE": 8,
        "MASTER_PORT": 29500,
        "TORCHELASTIC_RUN_ID": "none",
    }
    for name, value in launch.items():
        monkeypatch.setenv(name, str(value))
    assert load_config("finetune/squad-large").parallel.replicas == 2
    with pytest.raises(InputError, match=r"torchrun started 8 processes, and 1 replica.* need 4"):
        load_config("finetune/squad-large", ["parallel.replicas=1"])
    with pytest.raises(InputError, match="torchrun is for training a PyTorch model"):
        check_against_machine(load_config("train/digits"))

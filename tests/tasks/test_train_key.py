"""An edit to anything in the key of `train` or `embed` retrains every model, so the key must be narrow."""

import inspect
import re

import pytest

from trainshed.cache.keys import fingerprint
from trainshed.config.loading import load_config
from trainshed.problems.images.settings import AUTO_BACKBONE
from trainshed.problems.problem import Problem
from trainshed.tasks.train import FITTING

RECIPES = ["train/mnist", "train/imagenette", "train/images", "train/jets", "train/unet", "finetune/squad"]
MODULES_LEFT_OUT = [
    *("cli", "config", "runtime", "tracking", "gate", "search", "benchmark", "workers"),
    *("credentials", "formatting", "plotting", "engines.cuda", "engines.planning", "engines.torch.progress"),
    *("data.formats", "data.sources", "data.locations", "data.settings", "data.splits", "data.manifest"),
    r"data.images.(?!augment|reuse)\w+",
    r"serving.(image_reader|images|jets|generation|qa)",
    r"problems.\w+.(settings|data|layout|questions|evaluate|evaluator|predictor|report|audit)",
]
LIBRARIES_LEFT_OUT = [
    *("fsspec", "h5py", "pillow", "pillow_heif", "pyarrow", "python_calamine", "pandas"),
    *("matplotlib", "rich", "psutil", "PyYAML", "scikit-learn", "mlflow", "prefect"),
]


@pytest.fixture(params=[*RECIPES, "a PyTorch backbone"])
def config(request):
    if request.param not in RECIPES:
        return load_config(
            "train/images", ["data.source=digits", f"model._target_={AUTO_BACKBONE}", "parallel.replicas=1"]
        )
    return load_config(request.param, ["data.source=digits"] if request.param == "train/images" else [])


def code_of(config):
    problem = Problem(config.data.problem, (), config.model.framework)
    hooks = ["fit", "embed"] if config.model.is_frozen else ["fit"]
    return fingerprint([FITTING, *map(problem.module, hooks), config.model.module])


def test_readers_reports_and_plots_are_left_out(config):
    code = code_of(config)
    left_out = re.compile(rf"code trainshed\.({'|'.join(MODULES_LEFT_OUT)})(\.|$)")
    assert [part for part in code if left_out.match(part)] == []
    assert [name for name in LIBRARIES_LEFT_OUT if f"library {name}" in code] == []


def test_the_model_the_step_and_the_framework_are_in_it(config):
    engine = config.model.framework
    framework, other = ("torch", "tensorflow") if engine == "torch" else ("tensorflow", "torch")
    assert f"library {other}" not in code_of(config)
    needed = {f"code {config.model.module}", f"code trainshed.engines.{engine}.step", f"library {framework}"}
    assert needed <= code_of(config).keys()


def test_train_settings_whose_code_is_left_out_are_plain_values(config):
    """The key holds their values. A method that training called could change unseen."""
    code = code_of(config)
    for owner in type(config.train).__mro__:
        if owner.__module__.startswith("trainshed.") and f"code {owner.__module__}" not in code:
            methods = {
                name
                for name, member in vars(owner).items()
                if inspect.isfunction(member) or isinstance(member, property)
            }
            assert methods <= {"__hash__", "ignored_settings"}

"""What `make bench` makes of its measurements. It asserts no time."""

import ast
import importlib
import re

import pytest

from support import REPOSITORY, finish, start


@pytest.fixture
def module(monkeypatch):
    monkeypatch.syspath_prepend(REPOSITORY / "benchmarks")
    return importlib.import_module


def test_the_ratio_is_the_median_of_each_rounds_own(module):
    bench, side = module("bench"), module("comparisons").Side
    rounds = [
        {"ours": side(ours, 100 * ours, "val 9%"), "fit": side(theirs, 50)}
        for ours, theirs in [(1, 8), (2, 3), (4, 12)]
    ]
    assert bench.describe(bench.Line("an epoch", "fit"), rounds).splitlines() == [
        "an epoch: 3.00 times as fast (1.50 to 8.00 in 3 round(s))",
        "  ours: 2 s, 400 MB, val 9%",
        "  fit: 8 s, 50 MB",
    ]


def test_each_comparison_has_its_lines(module):
    methods = {name for name in dir(module("speed_comparisons").SpeedBench) if not name.startswith("_")}
    methods.remove("autogluon")
    assert methods == module("bench").LINES.keys()


def test_no_comparison_hides_a_helper_of_another(module):
    classes = module("speed_comparisons").SpeedBench.__mro__
    names = [name for each in classes for name in vars(each) if not name.startswith("__")]
    assert len(names) == len(set(names))


def test_a_side_that_fails_ends_the_benchmark_with_its_log(module, tmp_path):
    watched = module("watching").watched
    assert watched(tmp_path, "-c", "print('noise'); print([1])").result == [1]
    with pytest.raises(SystemExit, match="ZeroDivisionError"):
        watched(tmp_path, "-c", "1 / 0")


def test_a_folder_without_the_data_is_named(tmp_path):
    done = finish(start(REPOSITORY / "benchmarks" / "bench.py", "jets", "--data", tmp_path, program="python"))
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith(f"error: There is no *jets*.npz in {tmp_path}.")


def test_each_script_imports_only_names_that_our_modules_have():
    """No test runs most of them, so a rename would break them unseen."""
    missing = []
    for script in (REPOSITORY / "benchmarks").rglob("*.py"):
        for node in ast.walk(ast.parse(script.read_text())):
            if isinstance(node, ast.ImportFrom):
                path = f"{node.module.replace('.', '/')}.py"
                file = REPOSITORY / "src" / path if path.startswith("trainshed/") else script.parent / path
                if path.startswith("trainshed/") or file.exists():
                    defined = re.findall(r"^(?:def |class )?(\w+)", file.read_text(), re.MULTILINE)
                    missing += [(script.name, each.name) for each in node.names if each.name not in defined]
    assert missing == []

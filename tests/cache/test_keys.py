import gc
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import write_files
from trainshed import InputError
from trainshed.cache.keys import fingerprint


def test_every_kind_of_import_is_followed_and_nothing_is_run(tmp_path):
    write_files(
        tmp_path,
        {
            "shop/__init__.py": "from . import eager\nraise SystemExit('was run')",
            "shop/eager.py": "",
            "shop/nets/__init__.py": "",
            "shop/nets/small.py": "import json, PIL.Image, absent\nfrom ..blocks import block",
            "shop/blocks.py": "from shop.nets import small\ndef block():\n import loose.late",
            "shop/unused.py": "",
            "loose/late.py": "",
        },
    )
    modules = ["shop", "shop.eager", "shop.nets", "shop.nets.small", "shop.blocks", "loose.late"]
    expected = {"library python", "library pillow", *(f"code {name}" for name in modules)}
    assert fingerprint(["shop.nets.small"], [tmp_path]).keys() == expected


@pytest.mark.parametrize(
    "source",
    [
        "try: pass\nexcept ImportError: import helper",
        "try: pass\nfinally: import helper",
        "if a: pass\nelif b: pass\nelse: import helper",
        "class A:\n async def f():\n  with a:\n   for b in c: import helper",
        "match a:\n case 1: import helper",
        "if TYPE_CHECKING: pass\nelse: import helper",
        "if not TYPE_CHECKING: import helper",
    ],
)
def test_an_import_is_found_in_any_block(tmp_path, source):
    write_files(tmp_path, {"net.py": source, "helper.py": ""})
    assert "code helper" in fingerprint(["net"], [tmp_path])


@pytest.mark.parametrize("condition", ["TYPE_CHECKING", "typing.TYPE_CHECKING"])
def test_an_import_for_type_checking_never_runs_and_does_not_count(tmp_path, condition):
    write_files(tmp_path, {"net.py": f"if {condition}: import helper", "helper.py": ""})
    assert "code helper" not in fingerprint(["net"], [tmp_path])


def test_a_fingerprint_holds_content_and_no_path(tmp_path):
    write_files(tmp_path, {"a/net.py": "WIDTH = 1", "b/net.py": "WIDTH = 1", "c/net.py": "WIDTH = 2"})
    a, b, c = (fingerprint(["net"], [tmp_path / folder]) for folder in "abc")
    assert a == b != c


def test_a_users_installed_package_is_read_as_source(tmp_path, monkeypatch):
    write_files(tmp_path, {"site-packages/theirs/__init__.py": "", "site-packages/theirs/net.py": ""})
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    assert "code theirs.net" in fingerprint(["theirs.net"])


def test_a_syntax_error_names_its_file_and_line(tmp_path):
    write_files(tmp_path, {"net.py": "\ndef build(:"})
    with pytest.raises(InputError, match=r"net\.py, line 2"):
        fingerprint(["net"], [tmp_path])


def test_trials_may_read_their_code_at_the_same_time(tmp_path):
    def let_another_thread_in(*_):
        time.sleep(1e-4)

    def read(number):
        return fingerprint([f"long_{number}"], [tmp_path])

    for number in range(8):
        (tmp_path / f"long_{number}.py").write_text(f"x = [[{number}]]\n" * 2000)
    gc.callbacks.append(let_another_thread_in)
    try:
        with ThreadPoolExecutor(4) as threads:
            found = list(threads.map(read, range(8)))
    finally:
        gc.callbacks.remove(let_another_thread_in)
    assert found == [read(number) for number in range(8)]

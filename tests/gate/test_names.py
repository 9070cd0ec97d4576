"""A model's name, in any script."""

from unicodedata import normalize

import pytest

from trainshed import InputError
from trainshed.config.loading import load_config
from trainshed.gate.names import file_stem, is_valid_name
from trainshed.plotting import can_render
from trainshed.tracking.client import open_client
from trainshed.tracking.registry import all_registries, find_registered

NAMES = ["ネコ・イヌ分類", "बिल्ली-कुत्ता", "café", "قِطَط", "گربه\u200cصفت", "แมวน้ำ", "고양이 2"]


@pytest.mark.parametrize("name", NAMES)
def test_a_name_is_one_name_however_its_accents_are_stored(name):
    assert load_config("train/digits", [f"register.name={normalize('NFD', name)}"]).register.name == name


@pytest.mark.parametrize(
    "name", ["", "a/b", "a@b", "it's", "a:b", "..", " a", "a\u3000", "a\u202eb", "猫" * 201]
)
def test_a_name_that_would_break_a_uri_a_search_or_a_path_is_refused(name):
    assert not is_valid_name(name)


@pytest.mark.slow
def test_a_registered_model_is_found_in_either_spelling():
    client = open_client()
    for name in NAMES:
        client.create_registered_model(name)
        client.create_model_version(name, "s3://unused")
        client.set_registered_model_alias(name, "champion", "1")
        for typed in (name, f"models:/{normalize('NFD', name)}@champion", f"{name}/1"):
            registry, version = find_registered(typed)
            assert (registry.name, version) == (name, 1)
    assert [each.name for each in all_registries()] == sorted(NAMES)
    with pytest.raises(InputError, match="There is no registered model cafe"):
        find_registered("cafe")


def test_long_names_give_files_of_their_own(tmp_path):
    for name in ("猫" * 199 + "一", "猫" * 199 + "二"):
        (tmp_path / f"{file_stem(name, 1)}.png").touch(exist_ok=False)
    assert file_stem("बिल्ली", 2) == "बिल्ली-2"


def test_a_plot_is_titled_only_with_a_name_that_its_fonts_have():
    assert can_render("café кошки") and not can_render("pets \U00011013")  # Brahmi.

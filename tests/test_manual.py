"""The manual, held against itself and the code."""

import re

import pytest
import yaml

from support import REPOSITORY
from trainshed.cli.main import COMMAND_MODULES, main
from trainshed.config.folders import ConfigFolders
from trainshed.config.loading import load_config
from trainshed.formatting import flatten
from trainshed.settings import Settings

DOCS = REPOSITORY / "docs"
PAGES = [*REPOSITORY.glob("*.md"), *DOCS.rglob("*.md")]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def links(page):
    return re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_a_heading():
    def leads_somewhere(target, anchor):
        return target.exists() and (not anchor or anchor in anchors(target))

    dead = [
        (page.name, file, anchor)
        for page in PAGES
        for file, anchor in links(page)
        if not leads_somewhere((page.parent / (file or page.name)).resolve(), anchor)
    ]
    assert dead == []


def test_the_tests_that_the_contributors_page_names_exist():
    page = (REPOSITORY / "CONTRIBUTING.md").read_text()
    tables = "".join(re.findall(r"^\|.*", page.partition("## Tests")[2], re.MULTILINE))
    named = re.findall(r"`([\w/]+(?:/|\.py))`", tables)
    assert {name for name in named if not (REPOSITORY / "tests" / name).exists()} == {"tests/"}


def test_the_readme_lists_every_page():
    listed = {REPOSITORY / file for file, _ in links(REPOSITORY / "README.md")}
    assert set(DOCS.rglob("*.md")) <= listed


def test_every_recipe_command_and_option_is_listed(capsys):
    page = (DOCS / "reference/commands.md").read_text()
    assert set(re.findall(r"^\| `(\w+/[\w-]+)`", page, re.MULTILINE)) == set(ConfigFolders(None).recipes())
    for name in COMMAND_MODULES:
        with pytest.raises(SystemExit):
            main([name, "--help"])
        usage = capsys.readouterr().out.partition("\n\n")[0]
        synopsis = re.search(rf"^trainshed {name}\b.*(\n +.*)*", page, re.MULTILINE)[0]
        assert set(re.findall(r"--[\w-]+", synopsis)) == set(re.findall(r"--[\w-]+", usage))


def defaults_of(schema, prefix):
    for name, field in schema.model_fields.items():
        if isinstance(field.default, Settings):
            yield from defaults_of(type(field.default), f"{prefix}.{name}")
        elif not field.is_required():
            yield f"{prefix}.{name}", field.default


@pytest.mark.slow
def test_the_reference_has_every_setting_with_its_default_and_no_other():
    rows = dict(
        re.findall(r"^\| `([\w.]+)` \|(.*?)\|", (DOCS / "reference/settings.md").read_text(), re.MULTILINE)
    )
    models = ConfigFolders(None).options("model")
    of_images = [name for name, file in models.items() if "trainshed.problems.images." in file.read_text()]
    configs = [load_config("train/digits", [f"model={model}"]) for model in of_images]
    configs += map(
        load_config, ("benchmark/towers", "train/jets", "train/unet", "search/pfn", "finetune/squad")
    )
    configs += (
        load_config(f"train/{name}", ["data.source=.", "data.target=y"]) for name in ("table", "text")
    )
    configs.append(
        load_config(
            "train/churn",
            ["~model.depth", "hooks.check_data=churn.features"],
            REPOSITORY / "examples/churn/conf",
        )
    )
    keys = {key for config in configs for key in flatten(config.redacted()) if ".space." not in key}
    assert keys | {"data.class_titles", "data.columns", "search.space"} == rows.keys()

    defaults = []
    for config in configs:
        sections = vars(config).copy()
        sections |= {"model": None, "search": config.search.settings if hasattr(config, "search") else None}
        for name, section in sections.items():
            defaults += defaults_of(type(section), name) if isinstance(section, Settings) else []
    for file in models.values():
        defaults += flatten({"model": yaml.safe_load(file.read_text())}).items()
    stated = {key: yaml.safe_load(rows[key]) for key, _ in defaults if key in rows and rows[key].strip()}
    # Some keys have one default for each kind of problem or model.
    wrong = {key: value for key, value in stated.items() if (key, value) not in defaults}
    assert all(str(value).startswith("by ") for value in wrong.values()), wrong

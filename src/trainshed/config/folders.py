"""Finds recipes and config groups: in the user's folder first, then in the packaged one."""

from dataclasses import dataclass
from pathlib import Path

from trainshed import conf
from trainshed.data.locations import expand_home, is_utf8
from trainshed.errors import InputError, suggest

FLOWS = ("train", "benchmark", "search", "finetune")


@dataclass(frozen=True)
class ConfigFolders:
    """The user's config folder, if there is one, on top of the packaged `conf/`."""

    own: Path | None  # The user's `--config-dir`.

    @classmethod
    def from_config_dir(cls, config_dir: str | Path | None) -> "ConfigFolders":
        own = expand_home(config_dir).resolve() if config_dir else None
        if own and not own.is_dir():  # Hydra would only warn.
            raise InputError(f"--config-dir {own} is not a folder.")
        if not is_utf8(str(own)):
            raise InputError(f"--config-dir {own} is not UTF-8, so Prefect cannot record it. Rename it.")
        return cls(own)

    @property
    def search_path(self) -> list[Path]:
        return [*filter(None, [self.own]), Path(conf.__file__).parent]

    @property
    def module_folders(self) -> list[Path]:
        """Where the user's modules are looked for: in the config folder and beside it."""
        return [self.own, self.own.parent] if self.own else []

    def options(self, group: str) -> dict[str, Path]:
        """Return a group's YAML files by name. The user's file replaces a packaged one of the same name."""
        files = (
            file for folder in reversed(self.search_path) for file in (folder / group).glob("[!.]*.yaml")
        )
        return dict(sorted({file.stem: file for file in files}.items()))

    def recipes(self) -> dict[str, Path]:
        return {
            f"{flow}/{name}": file for flow in FLOWS for name, file in self.options(f"recipe/{flow}").items()
        }

    def check_recipe(self, recipe: str) -> None:
        """Refuse a recipe that does not exist, and suggest the nearest one."""
        recipes = self.recipes()
        if recipe in recipes:
            return
        if self.own and (misnamed := self.own / "recipe" / f"{recipe}.yml").exists():
            raise InputError(f"{misnamed} must end in .yaml to be read as a recipe.")
        if self.own and (
            misplaced := next(filter(Path.is_file, self._files_outside_the_flows(recipe)), None)
        ):
            raise InputError(
                f"{misplaced} is not in the folder of a flow, so it is no recipe. The flows are "
                f"{', '.join(FLOWS)}. Move it to {self.own / 'recipe' / FLOWS[0] / misplaced.name}, "
                f"and run {FLOWS[0]}/{misplaced.stem}."
            )
        if "/" in recipe and (flow := recipe.partition("/")[0]) not in FLOWS:
            raise InputError(
                f"There is no recipe {recipe}, since {flow} is not a flow. {suggest(flow, FLOWS)}"
            )
        whole = (name for name in recipes if name.endswith(f"/{recipe}"))
        typed = recipe if "/" in recipe else next(whole, f"{FLOWS[0]}/{recipe}")
        own = self.hint_for_own(f"recipe/{typed}")
        hint = suggest(typed, recipes, otherwise=own)
        raise InputError(f"There is no recipe {recipe}. {hint}" + ("" if own in hint else f" {own}"))

    def _files_outside_the_flows(self, recipe: str) -> list[Path]:
        assert self.own
        name, folder = f"{recipe.rpartition('/')[2]}.yaml", self.own / "recipe"
        others = sorted(each / name for each in folder.glob("*/") if each.name not in FLOWS)
        return [*others, folder / name]

    def hint_for_own(self, name: str) -> str:
        """Return a sentence that says where the user's own file of this name would go."""
        if self.own:
            return f"Your own would be {self.own}/{name}.yaml."
        return f"Your own would be DIR/{name}.yaml, with --config-dir DIR."


def describe_recipe(file: Path) -> str:
    """Return the recipe's description, which is its first comment."""
    lines = file.read_text("utf-8-sig", errors="replace").splitlines()
    comments = (line.lstrip("# ") for line in lines if line.startswith("#") and "@package" not in line)
    return next(comments, "")

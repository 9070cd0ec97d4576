"""The recipes and config groups on offer: a user's folder first, then the packaged one."""

from dataclasses import dataclass
from pathlib import Path

from trainshed import conf
from trainshed.data.locations import is_utf8, with_home
from trainshed.errors import InputError, suggest

FLOWS = ("train", "benchmark", "search", "finetune")


@dataclass(frozen=True)
class ConfigFolders:
    own: Path | None

    @classmethod
    def including(cls, config_dir: str | Path | None) -> "ConfigFolders":
        own = with_home(config_dir).resolve() if config_dir else None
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
        """Users keep their code in the config folder or beside it."""
        return [self.own, self.own.parent] if self.own else []

    def options(self, group: str) -> dict[str, Path]:
        files = (
            file for folder in reversed(self.search_path) for file in (folder / group).glob("[!.]*.yaml")
        )
        return dict(sorted({file.stem: file for file in files}.items()))

    def recipes(self) -> dict[str, Path]:
        return {
            f"{flow}/{name}": file for flow in FLOWS for name, file in self.options(f"recipe/{flow}").items()
        }

    def check_recipe(self, recipe: str) -> None:
        recipes = self.recipes()
        if recipe in recipes:
            return
        if self.own and (misnamed := self.own / "recipe" / f"{recipe}.yml").exists():
            raise InputError(f"{misnamed} must end in .yaml to be read as a recipe.")
        whole = (name for name in recipes if name.endswith(f"/{recipe}"))
        typed = recipe if "/" in recipe else next(whole, f"{FLOWS[0]}/{recipe}")
        hint = suggest(typed, recipes, otherwise=self.where_own(f"recipe/{recipe}"))
        raise InputError(f"There is no recipe {recipe}. {hint}")

    def where_own(self, name: str) -> str:
        if self.own:
            return f"Your own would be {self.own}/{name}.yaml."
        return f"Your own would be DIR/{name}.yaml, with --config-dir DIR."


def describe_recipe(file: Path) -> str:
    """Its first comment."""
    lines = file.read_text("utf-8-sig", errors="replace").splitlines()
    comments = (line.lstrip("# ") for line in lines if line.startswith("#") and "@package" not in line)
    return next(comments, "")

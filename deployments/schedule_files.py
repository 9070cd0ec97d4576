"""Reads and checks the files schedule/NAME.yaml, in the user's config folder and in the packaged one."""

import asyncio
import re
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any, Self
from zoneinfo import ZoneInfo, available_timezones

import yaml
from prefect.client.schemas.schedules import SCHEDULE_TYPES, CronSchedule, IntervalSchedule
from prefect.server.schemas import schedules as on_server
from pydantic import field_validator, model_validator

from trainshed.config.folders import ConfigFolders
from trainshed.config.loading import load_config
from trainshed.config.validation import validate
from trainshed.credentials import redact
from trainshed.data.formats.text import read_text
from trainshed.data.sources.fetch import check_paths_exist
from trainshed.errors import InputError, nearest
from trainshed.formatting import SECONDS_PER_UNIT, parse_duration
from trainshed.settings import Settings

VERSION = 1
MAX_INTERVAL = timedelta(days=100)  # Prefect plans no further ahead.


class Schedule(Settings):
    """The content of one schedule file: a recipe, its overrides, and when to run it."""

    version: int = VERSION
    recipe: str
    overrides: list[str] = []
    cron: str | None = None
    interval: timedelta | None = None
    timezone: str
    active: bool = True

    @field_validator("overrides", mode="before")
    @classmethod
    def _is_a_list_of_overrides(cls, given: Any) -> Any:
        if not isinstance(given, list) or not all(isinstance(item, str) for item in given):
            raise ValueError("should be a list of KEY=VALUE, such as [train.epochs=3, model=mlp]")
        return given

    @field_validator("cron")
    @classmethod
    def _is_a_cron_line(cls, text: str) -> str:
        text = " ".join(text.split())
        try:
            timetable = CronSchedule(cron=text)
        except ValueError:
            timetable = None
        # Tools disagree on whether a sixth field, the seconds, comes first or last.
        if timetable is None or len(text.split()) > 5:
            raise ValueError(
                "should be minute (0-59), hour (0-23), day, month and weekday, as in '30 2 * * *'"
            )
        if next_time(timetable) is None:
            raise ValueError("names a day that never comes")
        return text

    @field_validator("interval", mode="before")
    @classmethod
    def _is_a_duration(cls, given: Any) -> timedelta:
        text = str(given)
        length = parse_duration(f"{text}s" if text.isdecimal() else text)  # Seconds, as in Prefect.
        # An M may mean months.
        if not length or text.endswith("M") or not timedelta(seconds=1) <= length <= MAX_INTERVAL:
            raise ValueError("should be a number and a unit, such as 90m, 6h or 1 week, from 1s to 100d")
        return length

    @field_validator("timezone")
    @classmethod
    def _is_a_zone(cls, text: str) -> str:
        zones = {zone.lower(): zone for zone in available_timezones() - {"localtime"}}
        if text.lower() not in zones:
            # The nearest to an offset such as UTC+2 would be another offset.
            meant = None if re.search(r"\d", text) else nearest(text, zones)
            raise ValueError(f"should name a time zone, such as {zones[meant or 'europe/london']}")
        return zones[text.lower()]

    @model_validator(mode="after")
    def _has_one_timetable(self) -> Self:
        if (self.cron is None) == (self.interval is None):
            raise ValueError("A schedule needs either cron or interval, and not both")
        return self

    @property
    def timetable(self) -> CronSchedule | IntervalSchedule:
        if self.interval:
            # The anchor is fixed, or each restart would put the next run off by a whole interval.
            monday = datetime(2024, 1, 1, tzinfo=ZoneInfo(self.timezone))
            return IntervalSchedule(interval=self.interval, anchor_date=monday, timezone=self.timezone)
        return CronSchedule(cron=str(self.cron), timezone=self.timezone)


def read_schedules(folders: ConfigFolders) -> dict[Path, Schedule]:
    if folders.own and (misnamed := next(folders.own.glob("schedule/[!.]*.yml"), None)):
        raise InputError(f"{misnamed} must end in .yaml to be read as a schedule.")
    return {file: _read(file, folders) for file in folders.options("schedule").values()}


def check_schedules(folders: ConfigFolders) -> list[str]:
    """Refuse a schedule whose runs could only fail. Return a warning for each whose data is missing."""
    warnings = []
    for file, schedule in read_schedules(folders).items():
        if file.parent.parent != folders.own:  # The packaged example need not fit a recipe of the user's.
            continue
        try:
            config = load_config(schedule.recipe, schedule.overrides, folders.own)
        except InputError as error:
            raise InputError(redact(f"{file}: {error}")) from None
        try:
            check_paths_exist(config.data)
        except InputError as error:
            if schedule.active:
                warnings.append(f"{file}: {error} Its runs fail until it does.")
    return warnings


def next_time(timetable: SCHEDULE_TYPES) -> datetime | None:
    """Return the next run's time in the schedule's own zone. Only Prefect's server classes can compute it."""
    rule = getattr(on_server, type(timetable).__name__).model_validate(timetable.model_dump())
    try:
        dates: list[datetime] = asyncio.run(rule.get_dates(n=1))
    except ValueError:  # A cron line for 30 February.
        return None
    return dates[0].astimezone(ZoneInfo(rule.timezone or "UTC")) if dates else None


def describe_timetable(timetable: SCHEDULE_TYPES) -> str:
    if isinstance(timetable, IntervalSchedule):
        seconds = timetable.interval.total_seconds()
        units = {unit: SECONDS_PER_UNIT[unit] for unit in ("d", "h", "min")}
        whole = (f"{seconds / size:.0f} {unit}" for unit, size in units.items() if seconds % size == 0)
        return f"every {next(whole, f'{seconds:g} s')}"
    return f"cron {timetable.cron}" if isinstance(timetable, CronSchedule) else "by a recurrence rule"


def _read(file: Path, folders: ConfigFolders) -> Schedule:
    text = read_text(file, str(file))
    try:
        given = _parse(text)
        _check_version(given.get("version", str(VERSION)))
        schedule = validate(Schedule, given, "")
        folders.check_recipe(schedule.recipe)
    except InputError as error:
        raise InputError(f"{file}: {error}") from None
    return schedule


def _parse(text: str) -> dict[str, Any]:
    try:
        # Values stay text: YAML's own types would make `1:30` the number 90.
        given, tree = yaml.load(text, yaml.BaseLoader), yaml.compose(text, yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise InputError(
            f"{_describe_yaml_error(error)}. "
            "Indent with spaces, put one after each colon, and quote a cron line."
        ) from None
    if not isinstance(tree, yaml.MappingNode):
        raise InputError("It should hold one schedule: recipe, cron or interval, and timezone, a line each.")
    keys = [key.value for key, _ in tree.value]
    for key in given:
        if keys.count(key) > 1:  # YAML would keep the last.
            raise InputError(f"{key} is there twice. Each schedule has a file of its own.")
    if "active" in given:  # Left empty, it must not mean the default, which is to train.
        given["active"] = given["active"] or "null"
    return {key: value for key, value in given.items() if key == "active" or value not in ("", "null", "~")}


def _describe_yaml_error(error: yaml.YAMLError) -> str:
    if not isinstance(error, yaml.MarkedYAMLError) or not error.problem_mark:
        return "It is not YAML"
    # The scanner gives up only lines later, on a quote that is left open or a key with no colon.
    mark = (isinstance(error, yaml.scanner.ScannerError) and error.context_mark) or error.problem_mark
    return f"Line {mark.line + 1} is not YAML ({', '.join(filter(None, [error.context, error.problem]))})"


def _check_version(given: Any) -> None:
    """Refuse an unknown version. This comes first, since a later version may have changed the other keys."""
    if not re.fullmatch(r"[1-9]\d*", str(given)):
        raise InputError(f"version={given}: should be {VERSION}.")
    if int(given) > VERSION:
        raise InputError(f"It has version {given}, and this trainshed reads up to {VERSION}. Upgrade it.")

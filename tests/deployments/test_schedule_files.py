from datetime import timedelta

import pytest

from support import write_files
from trainshed.config.folders import ConfigFolders
from trainshed.config.loading import load_config
from trainshed.deployments.schedule_files import (
    check_schedules,
    describe_timetable,
    next_time,
    read_schedules,
)
from trainshed.errors import InputError

HEAD = "recipe: train/digits\ntimezone: Asia/Tokyo\n"
HOURLY = HEAD + "interval: 1h\n"


def folder_with(tmp_path, text, name="mine.yaml"):
    write_files(tmp_path, {f"schedule/{name}": text})
    return ConfigFolders.from_config_dir(tmp_path)


def read(tmp_path, text):
    return read_schedules(folder_with(tmp_path, text))[tmp_path / "schedule/mine.yaml"]


def test_the_one_packaged_schedule_is_sound_and_switched_off():
    (example,) = read_schedules(ConfigFolders(None)).values()
    assert not example.active
    assert load_config(example.recipe, example.overrides).recipe == "train/imagenette"


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("cron: 30  2 * * MON-FRI  # nights", "cron 30 2 * * MON-FRI"),
        ("cron: '@daily'\ninterval:\noverrides:", "cron @daily"),
        ("interval: 90m", "every 90 min"),
        ("interval: 6 Hours", "every 6 h"),
        ("interval: 1 week", "every 7 d"),
        ("interval: 3600", "every 1 h"),
    ],
)
def test_timetables_as_people_type_them(tmp_path, typed, meant):
    from_windows = f"\ufeff---\n{HEAD.lower()}{typed}\n".replace("\n", "\r\n")
    schedule = read(tmp_path, from_windows)
    assert (describe_timetable(schedule.timetable), schedule.timezone) == (meant, "Asia/Tokyo")
    assert (schedule.active, schedule.overrides) == (True, [])


@pytest.mark.parametrize(("typed", "clock"), [("cron: 30 2 * * *", "02:30"), ("interval: 1d", "00:00")])
def test_times_are_those_of_the_time_zone_and_not_of_the_start(tmp_path, typed, clock):
    moment = next_time(read(tmp_path, HEAD + typed).timetable)
    assert (f"{moment:%H:%M}", moment.utcoffset()) == (clock, timedelta(hours=9))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "It should hold one schedule"),
        (HEAD, "either cron or interval"),
        (HOURLY + "cron: 0 2 * * *", "either cron or interval"),
        (HEAD + "cron: */5 * * * *", "Line 3 is not YAML .* quote a cron line"),
        (HEAD + "interval:1h\n\nactive: true\n", "Line 3 is not YAML"),
        (HEAD + "cron: 0 25 * * *", r"hour \(0-23\)"),
        (HEAD + "cron: 0 0 2 * * *", "should be minute"),
        (HEAD + "cron: 0 0 30 2 *", "never comes"),
        (HEAD + "interval: 1:30", "interval=1:30: should be a number and a unit"),
        (HEAD + "interval: 1M", "should be a number and a unit"),
        (HEAD + "interval: 101d", "from 1s to 100d"),
        (HOURLY.replace("Asia/Tokyo", "Berlin"), "such as Europe/Berlin"),
        ("recipe: train/digits\ninterval: 1h", "timezone must be set"),
        (HOURLY.replace("train/", ""), "Did you mean train/digits"),
        (HOURLY + "interval: 2h", "interval is there twice"),
        (HOURLY + "activ: no", "Did you mean active"),
        (HOURLY + "active:", "active=null"),
        (HOURLY + "overrides:\n  train.epochs: 3", "list of KEY=VALUE"),
        (HOURLY + "overrides: [train.epoch=3]", "Did you mean train.epochs"),
        (HOURLY + "version: 2\nevery: day", "version 2, and this trainshed reads up to 1"),
    ],
)
def test_a_mistake_is_refused_with_its_file_and_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=rf"schedule/mine\.yaml: .*{cause}"):
        check_schedules(folder_with(tmp_path, text))


def test_a_file_that_ends_in_yml_is_not_passed_over(tmp_path):
    with pytest.raises(InputError, match=r"mine\.yml must end in \.yaml"):
        read_schedules(folder_with(tmp_path, HOURLY, "mine.yml"))


def test_a_path_is_as_on_the_command_line(tmp_path):
    folder = tmp_path / "é, a=(b) [c] 'd' ${e} \\"
    folder.mkdir()
    folders = folder_with(tmp_path, f"{HOURLY}overrides:\n  - data.source={folder}\n")
    assert check_schedules(folders) == []


def test_data_that_is_absent_for_now_warns_if_the_schedule_is_active(tmp_path, monkeypatch):
    monkeypatch.setenv("PETS", str(tmp_path / "unmounted"))
    text = HOURLY + "overrides:\n  - data.source=${oc.env:PETS}\n"
    (warning,) = check_schedules(folder_with(tmp_path, text))
    assert "mine.yaml" in warning and "unmounted" in warning
    assert check_schedules(folder_with(tmp_path, text + "active: no")) == []

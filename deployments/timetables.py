"""When a Prefect schedule fires next, and how to say what it is."""

import asyncio
from datetime import datetime
from zoneinfo import ZoneInfo

from prefect.client.schemas.schedules import SCHEDULE_TYPES, CronSchedule, IntervalSchedule
from prefect.server.schemas import schedules as on_server

from trainshed.durations import UNITS


def next_time(timetable: SCHEDULE_TYPES) -> datetime | None:
    """In its own time zone. Only the server's classes of the same names can tell."""
    rule = getattr(on_server, type(timetable).__name__).model_validate(timetable.model_dump())
    try:
        dates: list[datetime] = asyncio.run(rule.get_dates(n=1))
    except ValueError:  # A cron line for 30 February.
        return None
    return dates[0].astimezone(ZoneInfo(rule.timezone or "UTC")) if dates else None


def describe_timetable(timetable: SCHEDULE_TYPES) -> str:
    if isinstance(timetable, IntervalSchedule):
        seconds = timetable.interval.total_seconds()
        units = {unit: UNITS[unit] for unit in ("d", "h", "min")}
        whole = (f"{seconds / size:.0f} {unit}" for unit, size in units.items() if seconds % size == 0)
        return f"every {next(whole, f'{seconds:g} s')}"
    return f"cron {timetable.cron}" if isinstance(timetable, CronSchedule) else "by a recurrence rule"

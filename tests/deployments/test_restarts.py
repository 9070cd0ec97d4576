"""What a start of `up` does to the schedules and runs that Prefect has. No runner takes these runs."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest
from prefect.client.orchestration import get_client
from prefect.client.schemas.objects import StateType
from prefect.client.schemas.schedules import CronSchedule
from prefect.settings import PREFECT_API_URL, temporary_settings
from prefect.states import Pending, Running

from support import write_files
from trainshed.cache.locks import run_marker
from trainshed.config.folders import ConfigFolders
from trainshed.deployments import entrypoints
from trainshed.deployments.backlog import (
    end_orphaned_runs,
    keep_one_for_each_schedule,
    label_with_home,
    let_manual_runs_go_first,
)
from trainshed.deployments.queries import runs_of, stored_deployments
from trainshed.deployments.runner import prepare_runner
from trainshed.runtime.prefect_runs import end_killed_runs, prefect_store_name

HOURLY = "recipe: train/mine\ninterval: 1h\ntimezone: UTC\n"


class OwnRecipesOnly(ConfigFolders):
    """Serving the packaged ones too would only take longer."""

    @property
    def search_path(self):
        return [self.own]


class RegisteredModel:
    def __init__(self, client, root):
        self.client, self.root = client, root

    def start(self, **schedules):
        write_files(self.root, {f"schedule/{name}.yaml": text for name, text in schedules.items()})
        prepare_runner(self.client, OwnRecipesOnly(self.root), is_shared=False)
        self.id = self.client.read_deployment_by_name("train/mine").id

    def schedules(self):
        return {each.slug: each for each in self.client.read_deployment_schedules(self.id)}

    def miss_hours(self, hours):
        """The runs that the scheduler would have planned before the downtime."""
        now = datetime.now(UTC)
        period = {"start_time": now - timedelta(hours=hours), "end_time": now}
        body = {key: moment.isoformat() for key, moment in period.items()} | {"min_runs": hours}
        self.client.request("POST", "/deployments/{id}/schedule", path_params={"id": self.id}, json=body)

    def due(self, state=StateType.SCHEDULED):
        return runs_of(self.client, self.id, [state], due_by=datetime.now(UTC))

    def by_hand(self, *states):
        run = self.client.create_flow_run_from_deployment(self.id)
        for state in states:
            self.client.set_flow_run_state(run.id, state)
        return run

    def state_of(self, run):
        return self.client.read_flow_run(run.id).state


@pytest.fixture
def served(prefect_url, tmp_path):
    write_files(tmp_path, {"recipe/train/mine.yaml": "# Mine.\n"})
    with temporary_settings({PREFECT_API_URL: prefect_url}), get_client(sync_client=True) as client:
        yield RegisteredModel(client, tmp_path)
        client.delete_deployment(stored_deployments(client)["train/mine"].id)


def test_files_rule_their_own_schedules_and_what_was_done_in_prefect_stays(served):
    served.start(paused=HOURLY, deleted=HOURLY, off=HOURLY + "active: false")
    client, before = served.client, served.schedules()
    client.create_deployment_schedules(served.id, [(CronSchedule(cron="0 3 * * *"), True)])
    client.update_deployment_schedule(served.id, before["paused.yaml"].id, active=False)
    client.update_deployment_schedule(served.id, before["off.yaml (off in the file)"].id, active=True)
    client.pause_deployment(served.id)
    (served.root / "schedule/deleted.yaml").unlink()

    served.start(paused=HOURLY.replace("1h", "2h"))
    after = served.schedules()
    assert {slug: each.active for slug, each in after.items()} == {
        None: True,
        "paused.yaml": False,
        "off.yaml (off in the file)": True,
    }
    assert after["paused.yaml"].schedule.interval == timedelta(hours=2)
    assert client.read_deployment(served.id).paused

    served.start(paused=HOURLY + "active: false", off=HOURLY)
    active = {slug for slug, each in served.schedules().items() if each.active}
    assert active == {None, "off.yaml"}


def test_a_night_of_downtime_leads_to_one_run_with_todays_overrides_and_drops_no_manual_one(served):
    served.start(kept=HOURLY, deleted=HOURLY)
    served.miss_hours(4)
    latest = served.due()[0].expected_start_time
    manual = served.by_hand()
    assert len(served.due()) == 9
    (served.root / "schedule/deleted.yaml").unlink()

    served.start(kept=HOURLY + "overrides: [seed=7]")
    by_hand, scheduled = served.due()
    assert by_hand.id == manual.id
    assert (scheduled.created_by.display_value, scheduled.expected_start_time) == ("kept.yaml", latest)
    assert scheduled.parameters["overrides"] == ["seed=7"]
    assert [run.state_name for run in served.due(StateType.CANCELLED)] == ["Skipped"] * 7


def test_a_run_that_starts_stands_for_its_schedules_others_and_a_manual_run_goes_first(served):
    served.start(one=HOURLY, other=HOURLY)
    served.miss_hours(2)
    starting = served.due()[-1]
    served.client.set_flow_run_state(starting.id, Pending())
    keep_one_for_each_schedule(served.client, served.id, served.schedules().values(), starting)
    (waiting,) = served.due()
    assert waiting.created_by.id != starting.created_by.id

    def may_start(run):
        let_manual_runs_go_first(served.client, served.id)
        return served.state_of(run).state_details.scheduled_time <= datetime.now(UTC)

    assert may_start(waiting)
    manual = served.by_hand()
    assert may_start(manual) and not may_start(waiting)


def test_runs_never_overlap_and_one_that_died_with_up_frees_its_deployment(served):
    served.start()
    killed, second = served.by_hand(Pending(), Running()), served.by_hand(Pending())
    assert served.state_of(second).name == "AwaitingConcurrencySlot"

    end_orphaned_runs(served.client, is_shared=True)  # For all that this home knows, it is another's.
    assert served.state_of(killed).is_running()
    label_with_home(entrypoints.train, killed, Running())
    end_orphaned_runs(served.client, is_shared=True)
    assert served.state_of(killed).is_crashed()
    assert served.client.set_flow_run_state(second.id, Pending()).state.is_pending()

    served.start()  # It was killed before this one began.
    assert served.state_of(second).is_scheduled()
    assert served.client.set_flow_run_state(second.id, Pending()).state.is_pending()


def test_a_pools_killed_run_is_ended_by_its_home_unless_it_has_been_retried_since(served):
    served.start()
    run, place = served.by_hand(Pending(), Running()), prefect_store_name(served.client.api_url)
    for attempt, state in ((0, "Running"), (1, "Crashed")):
        with suppress(KeyboardInterrupt), run_marker(place, f"{run.id}_{attempt}"):
            raise KeyboardInterrupt
        end_killed_runs(served.client, place)
        assert served.state_of(run).name == state

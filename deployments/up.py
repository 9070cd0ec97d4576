"""`trainshed up`: Prefect's server, MLflow's server and the deployments, started and stopped together."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime

from prefect.settings import get_current_settings

from trainshed.addresses import (
    MLFLOW_PORT,
    PREFECT_PORT,
    Addresses,
    loopback_url,
    publish_addresses,
    services_lock,
)
from trainshed.cache.home import log_file
from trainshed.config.folders import ConfigFolders
from trainshed.credentials import without_login
from trainshed.deployments.connection import check_api
from trainshed.deployments.queries import (
    are_served,
    client_for,
    describe_run,
    on_work_pools,
    runs_ended_after,
)
from trainshed.deployments.schedules import active_schedules
from trainshed.deployments.servers import bind, is_healthy, prefect_server, start_mlflow, wait_until
from trainshed.errors import InputError, RunError
from trainshed.runtime.prefect_runs import HOME_PREFECT_STORE
from trainshed.tracking.client import mlflow_store_name, open_client
from trainshed.tracking.location import home_tracking_uri, is_server, tracking_uri
from trainshed.tracking.run import end_killed_runs
from trainshed.workers.process import Child


@dataclass(frozen=True)
class Services:
    """What `trainshed up` is serving, and the processes behind it."""

    prefect_api: str
    prefect_ui: str
    mlflow: str
    recipes: list[str]
    left_to_pools: list[str]
    schedules: list[tuple[str, ...]]
    started: datetime
    children: dict[str, Child]

    def ended_runs(self) -> Iterator[str]:
        """Yield a line for each run as it ends. Raise `RunError` when one of the processes stops."""
        since = self.started
        with client_for(self.prefect_api) as client:
            while True:
                time.sleep(2)
                for name, child in self.children.items():
                    if not child.is_running():
                        raise RunError(f"{name} stopped. Its log is {child.log}")
                for run in runs_ended_after(client, since):
                    since = max(since, run.end_time or since)
                    yield describe_run(run)


@contextmanager
def services(prefect_port: int | None, mlflow_port: int | None, folders: ConfigFolders) -> Iterator[Services]:
    """Start the servers and the runner, and stop them when the block ends.

    A server that the user's settings point at is used in place of ours, unless a port is given.
    """
    external_api = _external_server(get_current_settings().api.url, prefect_port, PREFECT_PORT)
    external_mlflow = _external_server(tracking_uri(), mlflow_port, MLFLOW_PORT)
    store = external_mlflow or (home_tracking_uri() if is_server(tracking_uri()) else tracking_uri())
    prefect_port, mlflow_port = prefect_port or PREFECT_PORT, mlflow_port or MLFLOW_PORT
    children: dict[str, Child] = {}
    places: dict[str, str] = {}

    def begin_mlflow() -> None:
        # This creates the database under our lock, which MLflow's server would not take.
        end_killed_runs(client := open_client(store))
        if not external_mlflow:
            places[loopback_url(mlflow_port)] = mlflow_store_name(client)
            children["MLflow's server"] = start_mlflow(mlflow_listener, store)
            stack.callback(children["MLflow's server"].stop)

    with services_lock(), ExitStack() as stack:
        if not external_mlflow:
            if mlflow_port == prefect_port and not external_api:
                raise InputError(f"Prefect and MLflow cannot both have port {mlflow_port}.")
            mlflow_listener = stack.enter_context(bind(mlflow_port, "--mlflow-port"))
        if external_api:
            check_api(external_api)
            begin_mlflow()
            api, ui = external_api, str(get_current_settings().ui_url)
        else:
            listener = bind(prefect_port, "--prefect-port")
            api, children["Prefect's server"] = stack.enter_context(
                prefect_server(listener, "full", begin_mlflow)
            )
            ui, places[api] = loopback_url(prefect_port), HOME_PREFECT_STORE

        mlflow = without_login(external_mlflow or loopback_url(mlflow_port))
        since = datetime.now(UTC)
        runner = children["The deployments' runner"] = Child(
            "trainshed.deployments.runner",
            "shared" if external_api else "own",
            *([str(folders.own)] if folders.own else []),
            log=log_file("deployments"),
            # Runs write to the database itself, so that none depends on the server of the UI.
            environment={"PREFECT_API_URL": api, "PREFECT_UI_URL": ui, "MLFLOW_TRACKING_URI": store},
        )
        stack.callback(runner.stop)
        publish_addresses(Addresses(without_login(api), mlflow, places))
        if not external_mlflow:
            wait_until(
                "MLflow's server", children["MLflow's server"], lambda: is_healthy(mlflow_port, "/health")
            )
        with client_for(api) as client:
            pooled = on_work_pools(client)
            recipes = [recipe for recipe in folders.recipes() if recipe not in pooled]
            wait_until("The deployments' runner", runner, lambda: are_served(client, recipes, since))
            schedules = active_schedules(client, [*recipes, *pooled])
        yield Services(api, without_login(ui), mlflow, recipes, pooled, schedules, since, children)


def _external_server(configured: str | None, port: int | None, default_port: int) -> str | None:
    """Return the configured URL if that server is to be used in place of ours, or else None."""
    ours = (loopback_url(default_port), f"http://localhost:{default_port}")
    if port or not configured or not is_server(configured):
        return None
    return None if configured.rstrip("/").removesuffix("/api") in ours else configured

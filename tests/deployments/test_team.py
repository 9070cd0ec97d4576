"""What can be held without the servers of benchmarks/team_trial.py."""

import pytest
import yaml
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.settings import PREFECT_API_AUTH_STRING, PREFECT_API_KEY, PREFECT_API_URL, temporary_settings

from support import REPOSITORY
from trainshed.config.folders import ConfigFolders
from trainshed.deployments.connection import check_api
from trainshed.deployments.definitions import deploy_to_pool, deployments
from trainshed.deployments.queries import client_for
from trainshed.deployments.servers import QUIET_ENVIRONMENT
from trainshed.errors import InputError


def test_prefect_yaml_holds_the_deployments_that_up_serves():
    listed = yaml.safe_load((REPOSITORY / "deployments/prefect.yaml").read_text())["deployments"]
    assert {
        (each["entrypoint"], each["name"], each["parameters"]["recipe"], each["concurrency_limit"])
        for each in listed
    } == {
        (each.entrypoint, each.name, each.parameters["recipe"], each.concurrency_limit)
        for each in deployments(ConfigFolders(None)).values()
    }
    assert all(each["work_pool"]["job_variables"]["env"] == QUIET_ENVIRONMENT for each in listed)


def test_deploying_needs_a_server_and_a_process_pool(prefect_url):
    with pytest.raises(InputError, match="PREFECT_API_URL"):
        deploy_to_pool("night", ConfigFolders(None))
    with client_for(prefect_url) as client:
        client.create_work_pool(WorkPoolCreate(name="night", type="process"))
    with (
        temporary_settings({PREFECT_API_URL: prefect_url}),
        pytest.raises(InputError, match=r"no process work pool nihgt\. Did you mean night"),
    ):
        deploy_to_pool("nihgt", ConfigFolders(None))


def test_a_login_that_prefect_refuses_names_its_setting_and_shows_no_password(web):
    url = web.url.replace("://", "://ann:secret@")
    web.faults = [401] * 10
    with temporary_settings({PREFECT_API_URL: url}), pytest.raises(InputError) as prefects:
        check_api(url)
    assert "PREFECT_API_AUTH_STRING" in str(prefects.value) and "secret" not in str(prefects.value)


@pytest.mark.parametrize(
    ("login", "advice"),
    [
        ({}, "prefect cloud login"),
        ({PREFECT_API_KEY: "pnu_expired"}, "prefect cloud login"),
        ({PREFECT_API_AUTH_STRING: "team:expired"}, "unset PREFECT_API_AUTH_STRING"),
    ],
)
def test_a_refusal_by_prefect_cloud_names_the_api_key(web, login, advice):
    url = f"{web.url}/api/accounts/1/workspaces/2"
    web.faults = [401] * 10
    with temporary_settings({PREFECT_API_URL: url, **login}), pytest.raises(InputError) as refusal:
        check_api(url)
    assert "Set PREFECT_API_KEY" in str(refusal.value) and advice in str(refusal.value)
    assert "expired" not in str(refusal.value)

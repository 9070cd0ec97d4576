"""What a page in a browser can ask of the servers. `up`'s two are tried in test_up.py."""

from browsers import check_only_own_pages_get_in, websocket_status


def test_the_embedded_server_refuses_other_sites(prefect_url):
    check_only_own_pages_get_in(f"{prefect_url}/flow_runs/count")


def test_a_websocket_is_refused_as_a_request_is(prefect_url):
    events = f"{prefect_url}/events/out"
    assert websocket_status(events) == 101
    assert websocket_status(events, Host="localhost:14200", Origin="http://localhost:14200") == 101
    assert websocket_status(events, Origin="https://site.example") == 403
    assert websocket_status(events, Origin="null") == 403
    assert websocket_status(events, Host="site.example", Origin="http://site.example") == 403

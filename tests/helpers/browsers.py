"""Sends a loopback server the headers that browsers and tunnels would. No other host is ever called."""

import http.client
from contextlib import closing
from urllib.parse import urlsplit


def check_only_own_pages_get_in(url, body=b"{}"):
    """`url` takes a POST that changes nothing."""
    own, port = urlsplit(url).netloc, urlsplit(url).port
    json = {"Content-Type": "application/json"}
    let_in = [
        {},
        {"Origin": f"http://{own}"},
        {"Host": f"localhost:{port}", "Origin": f"http://localhost:{port}"},
        {"Host": "127.0.0.1:14200", "Origin": "http://127.0.0.1:14200"},  # A tunnel from another port.
        {"Host": "[::1]:14200"},
    ]
    refused = [
        {"Origin": "https://site.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:8888"},
        {"Origin": "http://localhost:8888"},
        {"Origin": f"http://{own}.site.example"},
        {"Host": f"site.example:{port}", "Origin": f"http://site.example:{port}"},
        {"Host": f"localhost.site.example:{port}"},
        {"Host": ""},
    ]
    assert [headers for headers in let_in if status("POST", url, headers | json, body) != 200] == []
    for method, more in [("POST", {}), ("POST", json), ("GET", {}), ("OPTIONS", {})]:
        assert [headers for headers in refused if status(method, url, headers | more, body) != 403] == []


def websocket_status(url, **headers):
    handshake = {
        "Connection": "Upgrade",
        "Upgrade": "websocket",
        "Sec-WebSocket-Key": "A" * 22 + "==",
        "Sec-WebSocket-Version": "13",
        "Sec-WebSocket-Protocol": "prefect",
    }
    return status("GET", url, handshake | headers)


def status(method, url, headers, body=None):
    address = urlsplit(url)
    with closing(http.client.HTTPConnection(address.netloc, timeout=60)) as connection:
        connection.request(method, address.path, body, headers)
        return connection.getresponse().status

"""An S3 server for the tests, behind a loopback proxy that counts requests and spoils some.

The server is moto's, unless TRAINSHED_TEST_S3=http://KEY:SECRET@HOST:PORT names another.
"""

import http.client
import http.server
import os
import threading
from contextlib import contextmanager, suppress
from urllib.parse import unquote, urlsplit

OTHER_SERVER = os.environ.get("TRAINSHED_TEST_S3")


@contextmanager
def serving(handler):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler, bind_and_activate=False) as server:
        server.request_queue_size = 64
        server.server_bind()
        server.server_activate()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        yield server
        server.shutdown()


@contextmanager
def s3_server():
    """Yields its address, with a login."""
    if OTHER_SERVER:
        yield urlsplit(OTHER_SERVER)
        return
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield urlsplit(
        f"http://fake-access-id:fake-secret-for-loopback@127.0.0.1:{server.get_host_and_port()[1]}"
    )
    server.stop()


def environment(server, endpoint):
    """All that botocore may look for, so that it asks no other host and reads none of the user's files."""
    return {
        "AWS_ACCESS_KEY_ID": server.username,
        "AWS_SECRET_ACCESS_KEY": server.password,
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }


class _Proxy(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        proxy, (path, _, query) = self.server, self.path.partition("?")
        key = unquote(path).split("/", 2)[-1]
        kind = "page" if "continuation-token" in query else "list" if "list-type" in query else self.command
        proxy.requests.append((kind, key))
        fault = proxy.before(kind, key)
        if isinstance(fault, tuple):
            status, headers = fault[0], []
            body = f"<Error><Code>{fault[1]}</Code><Message>{self.headers}</Message></Error>".encode()
        else:
            upstream = http.client.HTTPConnection(proxy.target.hostname, proxy.target.port)
            upstream.request(self.command, self.path, headers=dict(self.headers))
            answer = upstream.getresponse()
            status, headers, body = answer.status, answer.getheaders(), answer.read()
            upstream.close()
        if self.command == "GET":
            headers = [pair for pair in headers if pair[0].lower() != "content-length"]
            headers.append(("Content-Length", len(body)))
        with suppress(ConnectionError):
            self.send_response_only(status)
            for name, value in headers:
                if name.lower() not in ("transfer-encoding", "connection"):
                    self.send_header(name, value)
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body[: len(body) // 2] if fault == "cut" else body)

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


@contextmanager
def proxy_of(server):
    """`before(kind, key)` may act, and may return "cut" or a status and an error code to answer with."""
    with serving(_Proxy) as proxy:
        proxy.target, proxy.requests, proxy.before = server, [], lambda kind, key: None
        yield proxy

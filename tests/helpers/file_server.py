"""A loopback HTTP server of a folder, whose downloads can be made to fail."""

import functools
import http.server
import threading
from contextlib import contextmanager


class _Handler(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        self.server.downloads += 1
        fault = self.server.faults.pop(0) if self.server.faults else None
        if fault == "cut":
            self.send_response(200)
            self.send_header("Content-Length", "1000")
            self.end_headers()
            self.wfile.write(b"only a few bytes")
        elif fault:
            self.send_error(fault)
        else:
            super().do_GET()

    def log_message(self, *arguments):
        pass


@contextmanager
def file_server(folder):
    with http.server.HTTPServer(("127.0.0.1", 0), functools.partial(_Handler, directory=folder)) as server:
        server.folder, server.faults, server.downloads = folder, [], 0
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        yield server
        server.shutdown()

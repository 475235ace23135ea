"""Chromium, and a directory that it reads as local files or under Jenkins' content policy."""

import functools
import http.server
import shutil
import threading

import pytest
from playwright.sync_api import sync_playwright

from tests.support.lits import require_debian_package

JENKINS_POLICY = "sandbox allow-same-origin; default-src 'none'; img-src 'self'; style-src 'self';"


@pytest.fixture(scope="module")
def browser():
    require_debian_package("chromium")
    flags = [
        "--disable-background-networking",
        "--host-resolver-rules=MAP * ^NOTFOUND, EXCLUDE 127.0.0.1",
    ]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)


class Archive(http.server.SimpleHTTPRequestHandler):
    def end_headers(self):
        self.send_header("Content-Security-Policy", JENKINS_POLICY)
        super().end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture(params=["jenkins", "file"])
def address(request, script):
    if request.param == "file":
        yield script.directory.as_uri()
        return
    handler = functools.partial(Archive, directory=script.directory)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()

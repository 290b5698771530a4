"""Debian's Firefox, driven through Marionette, which it has built in.

Playwright needs a Firefox of its own, or commands that the extended support release lacks.
"""

import json
import shutil
import socket
import subprocess
from contextlib import contextmanager

from browser.explorer import KEY_MS
from web.servers import wait_for

CONTROL, ENTER, BACKSPACE, END, ESCAPE = "\ue009", "\ue007", "\ue003", "\ue010", "\ue00c"
# It can look up no name, so it reaches only the tests' server.
PREFERENCES = {"marionette.port": 0, "network.dns.disabled": True, "network.proxy.type": 0}


@contextmanager
def running_firefox(profile):
    program = shutil.which("firefox-esr") or shutil.which("firefox")
    assert program, "These tests need Firefox on PATH. `make test-long` installs it."
    lines = (f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in PREFERENCES.items())
    (profile / "user.js").write_text("".join(lines))
    command = [program, "--headless", "--marionette", "--no-remote", "--profile", profile]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            port_file = profile / "MarionetteActivePort"
            port = int(wait_for(lambda: port_file.exists() and port_file.read_text()))
            with socket.create_connection(("127.0.0.1", port), 120) as connection, connection.makefile("rwb") as stream:
                yield Firefox(stream)
        finally:
            process.terminate()


class Firefox:
    """One window. Elements are named by CSS selectors, and are waited for."""

    def __init__(self, stream):
        self._stream = stream
        self._receive()  # a greeting
        self._call("NewSession")
        self._call("SetWindowRect", width=1440, height=1000)

    def _receive(self):
        """A message is its length, a colon and JSON."""
        length = b"".join(iter(lambda: self._stream.read(1) or b":", b":"))
        return json.loads(self._stream.read(int(length)))

    def _call(self, command, **parameters):
        message = json.dumps([0, 0, f"WebDriver:{command}", parameters]).encode()
        self._stream.write(b"%d:%b" % (len(message), message))
        self._stream.flush()
        _, _, error, result = self._receive()
        assert error is None, error["message"]
        return result and result.get("value")

    def evaluate(self, expression, *arguments):
        return self._call("ExecuteScript", script=f"return {expression}", args=arguments)

    def visit(self, url, state="ready"):
        self._call("Navigate", url=url)
        self.wait(state)

    def wait(self, state="ready"):
        self.element(f"body[data-state={state}]")

    def texts(self, selector):
        return self.evaluate(
            "[...document.querySelectorAll(arguments[0])].map(it => it.value || it.textContent)", selector
        )

    def element(self, selector, text=""):
        find = "[...document.querySelectorAll(arguments[0])].find(it => it.textContent.includes(arguments[1]))"
        return wait_for(lambda: self.evaluate(find, selector, text), seconds=45)

    def click(self, selector, text=""):
        (identifier,) = self.element(selector, text).values()
        self._call("ElementClick", id=identifier)

    def press(self, *keys):
        """Hold these together, and then pause as a person does."""
        downs = [{"type": "keyDown", "value": key} for key in keys]
        ups = [{"type": "keyUp", "value": key} for key in reversed(keys)]
        actions = [*downs, *ups, {"type": "pause", "duration": KEY_MS}]
        self._call("PerformActions", actions=[{"type": "key", "id": "keyboard", "actions": actions}])

    def type(self, text):
        for key in text:
            self.press(key)

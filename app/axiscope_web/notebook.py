"""What a plan in a notebook runs as processes, since the compiler does not import the service: `draw` and `serve`."""

import json
import os
import signal
import sys
import threading
from typing import get_args

import axiscope
from axiscope import AxiscopeError
from axiscope_web.pictures import drawings


def draw() -> None:
    """Read a request, and write each view's `svg` or its `refusal`."""
    plan = axiscope.plan(json.load(sys.stdin))
    document, replies = plan.to_json(), {}
    for view in get_args(drawings.View):
        try:
            replies[view] = {"svg": drawings.draw(view, plan, document, None).decode()}
        except AxiscopeError as refusal:
            replies[view] = {"refusal": refusal.message}
    json.dump(replies, sys.stdout)


def serve() -> None:
    """Serve on a free port of loopback until the input closes. The server forks, so another process watches that."""
    from axiscope_web import server

    if not (child := os.fork()):
        server.serve("127.0.0.1", 0)
        return

    def stop_at_end_of_input() -> None:
        while os.read(0, 1):
            pass
        os.kill(child, signal.SIGTERM)

    os.close(1)  # so that the reader learns of a server that did not start
    threading.Thread(target=stop_at_end_of_input, daemon=True).start()
    os.waitpid(child, 0)


if __name__ == "__main__":
    try:
        {"draw": draw, "serve": serve}[sys.argv[1]]()
    except AxiscopeError as error:
        sys.exit(error.message)

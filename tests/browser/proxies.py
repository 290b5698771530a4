"""A reverse proxy on loopback, which serves another server under a path as the manual's nginx does."""

import http.client
import threading
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit


@contextmanager
def running_proxy(server, prefix):
    """Yields its port. It has nothing outside `prefix`."""

    class Handler(BaseHTTPRequestHandler):
        def forward(self):
            if not self.path.startswith(f"{prefix}/"):
                self.send_error(404)
                return
            headers = {name: value for name, value in self.headers.items() if name != "Host"} | {
                "X-Forwarded-Host": self.headers["Host"],
                "X-Forwarded-Proto": "http",
                "X-Forwarded-For": self.client_address[0],
                "X-Forwarded-Prefix": prefix,
            }
            body = self.rfile.read(int(self.headers["Content-Length"] or 0))
            with closing(http.client.HTTPConnection(urlsplit(server).netloc)) as connection:
                connection.request(self.command, self.path.removeprefix(prefix), body or None, headers)
                reply = connection.getresponse()
                self.send_response_only(reply.status)
                for name, value in reply.getheaders():
                    if name not in ("Connection", "Transfer-Encoding"):
                        self.send_header(name, value)
                self.end_headers()
                self.wfile.write(reply.read())

        do_GET = do_POST = do_DELETE = forward

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        yield proxy.server_port
        proxy.shutdown()

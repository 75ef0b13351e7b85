"""HTTP on a free loopback port."""

import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

from tests.support.github.routes import API, Request


class Server(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, answer, port=0):
        """``answer(request)`` gives an ``Answer`` of bytes, or None to drop the connection."""
        super().__init__(("127.0.0.1", port), _Handler)
        self.answer = answer
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def stop(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    disable_nagle_algorithm = True

    def respond(self):
        url = urlsplit(self.path)
        content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path, query = unquote(url.path), dict(parse_qsl(url.query))
        is_api = path.startswith(API)
        request = Request(
            self.command, path.removeprefix(API), query, self.headers, content, is_api
        )
        if answer := self.server.answer(request):
            self.send_response_only(answer.status)
            for name, value in (answer.headers | {"Content-Length": len(answer.body)}).items():
                self.send_header(name, str(value))
            with suppress(ConnectionError):
                self.end_headers()
                self.wfile.write(answer.body)

    do_GET = do_POST = do_PATCH = do_PUT = do_DELETE = respond

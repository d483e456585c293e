"""The backend of webapp.html: `python webapp.py WORKSPACE [PORT]`, with IDLENESS_SERVER and IDLENESS_TOKEN.

It has no login, so it listens only on loopback. Yours must give a person only their own workspace.
"""

import json
import os
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.request import Request, urlopen

WORKSPACE = f"{os.environ['IDLENESS_SERVER']}/v1/workspaces/{sys.argv[1]}"
ADMIN = {"Authorization": f"Bearer {os.environ['IDLENESS_TOKEN']}"}  # It never reaches the browser.


class Backend(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.answer("text/html", Path(__file__).with_suffix(".html").read_bytes())

    def do_POST(self) -> None:
        if self.headers["Host"] != f"127.0.0.1:{server.server_port}":  # Your login goes here.
            return self.send_error(403)
        try:
            with urlopen(Request(f"{WORKSPACE}/tickets", b"{}", ADMIN), timeout=10) as issued:
                ticket = json.load(issued)["ticket"]
        except OSError as error:
            return self.send_error(502, explain=str(error))
        return self.answer("application/json", json.dumps({"url": WORKSPACE, "ticket": ticket}).encode())

    def answer(self, kind: str, body: bytes) -> None:
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.end_headers()
        self.wfile.write(body)


server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[2]) if sys.argv[2:] else 8000), Backend)
print(f"http://127.0.0.1:{server.server_port}", flush=True)
server.serve_forever()

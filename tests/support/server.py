"""A folder served on loopback, as files and as a PEP 503 index, with a record of what was sent."""

import hashlib
import re
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote, unquote


class Server:
    """`fault(handler)` may answer a request itself, and says so by returning True."""

    def __init__(self, folder, ranges=True, hashes=True, fault=None):
        self.folder, self.ranges, self.hashes, self.fault = Path(folder), ranges, hashes, fault
        self.sent = Counter()
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._http.site = self
        self._http.handle_error = lambda *_: None
        self.url = f"http://127.0.0.1:{self._http.server_port}"
        self.index_url = f"{self.url}/simple"
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._http.shutdown()
        self._http.server_close()

    def page(self, project):
        links = []
        for path in sorted(self.folder.iterdir()):
            if path.is_file() and path.name.partition("-")[0].replace("_", "-") == project:
                digest = hashlib.sha256(path.read_bytes()).hexdigest()
                fragment = f"#sha256={digest}" if self.hashes else ""
                links.append(f'<a href="/{quote(path.name)}{fragment}">{path.name}</a>')
        return f"<!DOCTYPE html><html><body>{''.join(links)}</body></html>" if links else None


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def do_GET(self):
        site, name = self.server.site, unquote(self.path.partition("?")[0]).strip("/")
        if site.fault and site.fault(self):
            return
        if name.startswith("simple/") and (page := site.page(name.removeprefix("simple/"))):
            self.reply(200, page.encode(), Content_Type="text/html")
        elif ".." not in name and (site.folder / name).is_file():
            self._file(site, site.folder / name)
        else:
            self.reply(404)

    def do_HEAD(self):
        self.do_GET()

    def _file(self, site, path):
        data, status = path.read_bytes(), 200
        headers = {"ETag": f'"{path.stat().st_mtime_ns}"'}
        wanted = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if wanted and site.ranges:
            start, end = int(wanted[1]), min(int(wanted[2]), len(data) - 1)
            headers["Content_Range"] = f"bytes {start}-{end}/{len(data)}"
            data, status = data[start : end + 1], 206
        site.sent[path.name] += len(data) if self.command == "GET" else 0
        self.reply(status, data, **headers)

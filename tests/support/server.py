"""A folder served on loopback, as files and as a PEP 503 index, with a record of what was sent."""

import hashlib
import json
import re
import threading
import time
import zipfile
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote, unquote


class Server:
    """`fault(handler)` may answer a request itself, and says so by returning True.

    With `sizes`, the index answers in JSON and gives each file's size (PEP 700). `longest_range`
    cuts replies to ranges short. `tls` is a server's `SSLContext`. With `metadata`, each wheel's is
    served apart (PEP 658).
    """

    def __init__(
        self,
        folder,
        ranges=True,
        hashes=True,
        fault=None,
        sizes=False,
        longest_range=None,
        tls=None,
        metadata=False,
    ):
        self.metadata = metadata
        self.sizes, self.longest_range = sizes, longest_range
        self.folder, self.ranges, self.hashes, self.fault = Path(folder), ranges, hashes, fault
        self.sent = Counter()
        self.closed = False
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._http.site = self
        self._http.handle_error = lambda *_: None
        if tls:
            self._http.socket = tls.wrap_socket(
                self._http.socket, server_side=True, do_handshake_on_connect=False
            )
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._http.server_port}"
        self.index_url = f"{self.url}/simple"
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.closed = True
        self._http.shutdown()
        self._http.server_close()

    def files(self, project):
        for path in sorted(self.folder.iterdir()):
            if path.is_file() and path.name.partition("-")[0].replace("_", "-") == project:
                yield path, hashlib.sha256(path.read_bytes()).hexdigest()

    def page(self, project):
        links = []
        for path, digest in self.files(project):
            fragment = f"#sha256={digest}" if self.hashes else ""
            apart = ' data-core-metadata="true" data-dist-info-metadata="true"'
            more = apart if self.metadata and path.suffix == ".whl" else ""
            links.append(f'<a href="/{quote(path.name)}{fragment}"{more}>{path.name}</a>')
        return f"<!DOCTYPE html><html><body>{''.join(links)}</body></html>" if links else None

    def json_page(self, project):
        files = [
            {
                "filename": path.name,
                "url": f"/{quote(path.name)}",
                "hashes": {"sha256": digest} if self.hashes else {},
                "size": path.stat().st_size,
            }
            for path, digest in self.files(project)
        ]
        return json.dumps({"meta": {"api-version": "1.1"}, "name": project, "files": files})


class PytorchIndex(Server):
    """Serves a folder with the habits of PyTorch's indexes. `pattern` is its URL with {tag}.

    A page is HTML with no sizes, and lists the files of its tag and all that have none. Only some
    links have a hash, and others their metadata. What is missing gets 403. The files are on
    `second_host`. `trouble` is a fault for the pages, and `asked` has their paths.
    """

    def __init__(self, folder):
        super().__init__(folder, fault=self._answer)
        self.second_host = Server(folder, metadata=True)
        self.pattern = self.url + "/whl/{tag}"
        self.trouble = None
        self.asked = []

    def close(self):
        self.second_host.close()
        super().close()

    def _answer(self, handler):
        self.asked.append(handler.path)
        if self.trouble and self.trouble(handler):
            return True
        page = re.fullmatch(r"/whl/(\w+)/([\w-]+)/?", handler.path)
        links = []
        if page and any(self.folder.glob(f"*+{page[1]}-*")):
            links = list(self._links(*page.groups()))
        body = f"<!DOCTYPE html><html><body>{''.join(links)}</body></html>"
        handler.reply(200 if links else 403, body.encode(), Content_Type="text/html")
        return True

    def _links(self, tag, project):
        for path, digest in self.files(project):
            if "+" not in path.name or f"+{tag}-" in path.name:
                fragment = "" if project == "torchaudio" else f"#sha256={digest}"
                more = ' data-core-metadata="true"' if project == "torchvision" else ""
                url = f"{self.second_host.url}/{quote(path.name)}{fragment}"
                yield f'<a href="{url}"{more}>{path.name}</a><br/>\n'


def delayed(seconds):
    """A fault that answers as usual, but late."""
    return lambda _: time.sleep(seconds)


def dripping_headers(handler):
    handler.wfile.write(b"HTTP/1.1 200 OK\r\nX-Padding: ")
    return _drip(handler)


def dripping_body(handler):
    handler.reply(200, Content_Length=1 << 20, Content_Type="text/html")
    return _drip(handler)


def _drip(handler):
    while not handler.server.site.closed:
        handler.wfile.write(b"x")
        time.sleep(0.05)
    return True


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
        site = self.server.site
        if site.fault and site.fault(self):
            return
        name = unquote(self.path.partition("?")[0]).strip("/")
        if name.startswith("simple/") and site.sizes:
            page = site.json_page(name.removeprefix("simple/"))
            self.reply(200, page.encode(), Content_Type="application/vnd.pypi.simple.v1+json")
        elif name.startswith("simple/") and (page := site.page(name.removeprefix("simple/"))):
            self.reply(200, page.encode(), Content_Type="text/html")
        elif site.metadata and name.endswith(".whl.metadata"):
            with zipfile.ZipFile(site.folder / name.removesuffix(".metadata")) as wheel:
                (member,) = (path for path in wheel.namelist() if path.endswith("/METADATA"))
                self.reply(200, wheel.read(member))
        elif ".." not in name and (site.folder / name).is_file():
            self._file(site, site.folder / name)
        else:
            self.reply(404)

    def do_HEAD(self):
        self.do_GET()

    def do_CONNECT(self):
        self.do_GET()

    def _file(self, site, path):
        data, status = path.read_bytes(), 200
        headers = {"ETag": f'"{path.stat().st_mtime_ns}"'}
        wanted = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if wanted and site.ranges:
            start, end = int(wanted[1]), min(int(wanted[2]), len(data) - 1)
            if site.longest_range:
                end = min(end, start + site.longest_range - 1)
            headers["Content_Range"] = f"bytes {start}-{end}/{len(data)}"
            data, status = data[start : end + 1], 206
        site.sent[path.name] += len(data) if self.command == "GET" else 0
        self.reply(status, data, **headers)


class PrebuiltIndex(Server):
    """Serves a folder as Astral's indexes are laid out. `pattern` is its URL with {tag}.

    A page is JSON whatever is asked for. A file's label, like `+cu.12.8`, gives its index.
    `unhashed` names files that are listed with no hash, and `asked` has the pages' paths.
    """

    def __init__(self, folder):
        super().__init__(folder, fault=self._answer, metadata=True)
        self.pattern = self.url + "/simple/{tag}"
        self.unhashed = ()
        self.asked = []

    def _answer(self, handler):
        page = re.fullmatch(r"/simple/(\w+)/([\w-]+)/?", handler.path)
        if not page:
            return False
        self.asked.append(handler.path)
        content = json.loads(self.json_page(page[2]))
        files = []
        for file in content["files"]:
            if f"+{page[1]}torch" in file["filename"].replace(".", ""):
                hashes = {} if file["filename"] in self.unhashed else file["hashes"]
                files.append(file | {"hashes": hashes, "core-metadata": True})
        body = json.dumps(content | {"files": files}).encode()
        kind = "application/vnd.pypi.simple.v1+json"
        handler.reply(200 if files else 404, body, Content_Type=kind)
        return True

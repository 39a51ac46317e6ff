"""Every wait has an end."""

import sys
import time
from email.utils import formatdate

import pytest
import requests
from urllib3 import Retry

from gpu_arch.errors import FetchError
from gpu_arch.net import deadline as deadlines
from gpu_arch.net import http, remote
from gpu_arch.net.deadline import Deadline, DeadlineError, LimitedOpener
from gpu_arch.net.index import Index, IndexOptions
from gpu_arch.net.remote import RemoteFile
from gpu_arch.scan import scan
from tests.support.packages import torch_wheel
from tests.support.server import delayed, dripping_body, dripping_headers

SLOW_SERVERS = [delayed(600), dripping_headers, dripping_body]


def limited(deadline, session=None):
    return LimitedOpener(http.requests_opener(session or requests.Session()), deadline)


def read(url, opener):
    with opener(url, {}) as response:
        return b"".join(response.chunks)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "file").write_bytes(bytes(range(256)) * 4)
    return tmp_path


@pytest.mark.parametrize("fault", SLOW_SERVERS)
def test_a_deadline_speaks_then_ends_this_request_and_all_later(folder, serve, monkeypatch, fault):
    monkeypatch.setattr(deadlines, "SLOW", 0.1)
    expired_when_told = []
    deadline = Deadline(0.8, lambda: expired_when_told.append(deadline.expired))
    session = requests.Session()
    retries = session.adapters["http://"].max_retries = Retry(5)
    with pytest.raises(DeadlineError):
        read(f"{serve(folder, fault=fault).url}/file", limited(deadline, session))
    assert (expired_when_told, deadline.expired) == ([False], True)
    assert session.adapters["http://"].max_retries is retries

    healthy = serve(folder)
    with pytest.raises(DeadlineError):
        RemoteFile(f"{healthy.url}/file", limited(deadline, session))
    assert not healthy.sent
    assert len(session.get(f"{healthy.url}/file").content) == 1024


def test_waits_add_up_and_the_time_between_them_does_not_count(folder, serve):
    deadline = Deadline(1, pytest.fail)
    url = f"{serve(folder, fault=delayed(0.1)).url}/file"
    with limited(deadline)(url, {}) as response:
        time.sleep(1.1)
        assert len(b"".join(response.chunks)) == 1024
    with pytest.raises(DeadlineError):
        [read(url, limited(deadline)) for _ in range(11)]


@pytest.mark.parametrize("fault", SLOW_SERVERS)
def test_the_process_exits_while_an_abandoned_request_runs(folder, serve, run, fault):
    program = (
        "import requests, sys\n"
        "from gpu_arch.net import deadline, http\n"
        "with requests.Session() as session:\n"
        "    plain = http.requests_opener(session)\n"
        "    opener = deadline.LimitedOpener(plain, deadline.Deadline(0.3))\n"
        "    try:\n"
        "        with opener(sys.argv[1], {}) as response: list(response.chunks)\n"
        "    except deadline.DeadlineError: sys.exit(7)\n"
    )
    done = run(sys.executable, "-c", program, f"{serve(folder, fault=fault).url}/file", timeout=60)
    assert (done.returncode, done.stderr) == (7, "")


@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_is_waited_out_and_counts(folder, serve, monkeypatch, as_date):
    monkeypatch.setattr(remote, "_PAUSES", (0, 0))
    asked = []

    def busy_at_first(handler):
        asked.append(time.time())
        if len(asked) > 1:
            return False
        handler.reply(429, Retry_After=formatdate(asked[0] + 2, usegmt=True) if as_date else 1)
        return True

    deadline = Deadline(20, lambda: None)
    url = f"{serve(folder, fault=busy_at_first).url}/file"
    assert RemoteFile(url, limited(deadline)).size == 1024
    assert asked[1] - asked[0] >= 1
    assert deadline.remaining < 19.1


@pytest.mark.parametrize(("seconds", "has_deadline"), [(25, True), (3600, False)])
def test_too_long_a_retry_after_is_not_waited_for(folder, serve, seconds, has_deadline):
    asked = []

    def busy(handler):
        asked.append(handler)
        handler.reply(503, Retry_After=seconds)
        return True

    deadline = Deadline(20, lambda: None)
    opener = limited(deadline) if has_deadline else http.requests_opener(requests.Session())
    with pytest.raises(FetchError, match="HTTP 503"):
        RemoteFile(f"{serve(folder, fault=busy).url}/file", opener)
    assert (len(asked), deadline.expired) == (1, False)


def test_a_short_range_is_followed_by_a_request_for_the_rest(tmp_path, serve):
    wheel = torch_wheel(tmp_path, "2.0", "maxwell_to_hopper")
    server = serve(tmp_path, longest_range=500)
    file = RemoteFile(f"{server.url}/{wheel.name}", limited(Deadline(60, lambda: None)))
    assert b"".join(file.chunks(3, file.size)) == wheel.read_bytes()[3:]
    assert server.sent[wheel.name] == file.size - 2


@pytest.mark.parametrize("fault", [dripping_headers, dripping_body])
def test_our_own_client_gives_up_on_a_dripping_page_or_file(tmp_path, serve, fault):
    server = serve(tmp_path, fault=fault)
    index = Index(IndexOptions(server.index_url, timeout=0.5))
    with pytest.raises(FetchError, match="too slow"):
        index.wheels("torch")
    with pytest.raises(FetchError, match="too slow"):
        scan(f"{server.url}/x.whl", opener=index.opener)


def test_our_own_client_gives_up_on_ranges_of_one_byte(folder, serve, monkeypatch):
    monkeypatch.setattr(http, "TIMEOUT", 0.3)
    server = serve(folder, longest_range=1, fault=delayed(0.05))
    file = RemoteFile(f"{server.url}/file", Index(IndexOptions(timeout=15)).opener)
    with pytest.raises(FetchError, match="too slow"):
        list(file.chunks(0, file.size))


def test_a_slow_download_that_makes_progress_is_not_cut_off(tmp_path, serve):
    def steady(handler):
        handler.reply(200, Content_Length=40 * 4096)
        for _ in range(40):
            handler.wfile.write(bytes(4096))
            time.sleep(0.05)
        return True

    opener = Index(IndexOptions(timeout=0.7)).opener
    with remote.downloaded(f"{serve(tmp_path, fault=steady).url}/x", opener) as copy:
        assert copy.size == 40 * 4096


def steadily(size, pause):
    """Return a fault that sends a body without end or length, and counts what it has sent."""

    def send(handler):
        handler.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n")
        site = handler.server.site
        while not site.closed and site.sent["body"] < 400 << 20:
            handler.wfile.write(b" " * size)
            site.sent["body"] += size
            time.sleep(pause)
        return True

    return send


def test_a_page_that_keeps_coming_is_given_up(tmp_path, serve, run):
    server = serve(tmp_path, fault=steadily(1024, 0.01))
    program = (
        "import sys; from gpu_arch.net import client, index\n"
        "client._TIMEOUTS_FOR_PAGE = 2\n"
        "try: index.Index(index.IndexOptions(sys.argv[1], timeout=0.3)).wheels('torch')\n"
        "except index.FetchError as error: print(error)\n"
    )
    assert "too slow" in run(sys.executable, "-c", program, server.index_url, timeout=20).stdout


def test_a_catalog_that_keeps_coming_is_given_up(tmp_path, serve, gpu_arch):
    url = serve(tmp_path, fault=steadily(1024, 0.05)).url
    impatient = {"GPU_ARCH_PROBE_TIMEOUT": 0.2}
    done = gpu_arch("catalog", "update", "--from", url, env=impatient, timeout=20)
    assert (done.returncode, "nothing was updated: servers took" in done.stderr) == (2, True)


def test_too_large_a_catalog_is_not_downloaded_to_its_end(tmp_path, serve, gpu_arch):
    server = serve(tmp_path, fault=steadily(1 << 20, 0))
    done = gpu_arch("catalog", "update", "--from", server.url)
    assert (done.returncode, "has over 67,108,864 bytes" in done.stderr) == (2, True)
    assert server.sent["body"] < 100 << 20

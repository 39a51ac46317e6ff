"""Reading a publisher's index under a deadline, before an installer is sent to it."""

import time

import pytest

from gpu_arch.base.settings import Settings
from gpu_arch.context import Context
from gpu_arch.net.index import Index, IndexOptions
from gpu_arch.resolve.publisher_index import IndexChoice
from tests.support.server import delayed, dripping_body, dripping_headers


def choose(pattern, versions=("2.14.1+cu126",), seconds=0.3):
    said = []
    settings = Settings(publisher_index=pattern, probe_timeout=seconds)
    context = Context.create(settings, said.append)
    index = IndexChoice(context, Index(IndexOptions()).opener, lambda page: versions)
    index.choose(context.rules.publisher_of("torch"), ["cu134", "cu126"])
    return index, said


def replying(status, body=b""):
    return lambda handler: handler.reply(status, body) or True


def page_with_no_file(handler):
    link = b'<a href="torch-2.14.1+cu126-py3-none-linux_x86_64.whl">'
    return replying(403 if handler.path.endswith(".whl") else 200, link)(handler)


TROUBLES = {
    "silent": delayed(3),
    "dripping headers": dripping_headers,
    "dripping body": dripping_body,
    "closed": lambda handler: True,
    "503": replying(503),
    "401": replying(401),
    "403": replying(403),
    "no files": page_with_no_file,
    "no page": replying(200, b"\xff<a href='http://[/x.whl'>Sign in</a>"),
}


@pytest.mark.parametrize("trouble", [*TROUBLES, "TLS", "refused", "second host"])
def test_a_failure_is_one_warning_in_time(mirror, trouble):
    pattern, mirror.trouble = mirror.pattern, TROUBLES.get(trouble)
    if trouble == "TLS":
        pattern = pattern.replace("http:", "https:")
    elif trouble == "refused":
        mirror.close()
    elif trouble == "second host":
        mirror.second_host.fault = replying(403)
    start = time.monotonic()
    index, said = choose(pattern)
    assert (index.offer_of("torchvision"), time.monotonic() - start < 2.5) == (None, True)
    (warning,) = said
    assert warning.endswith("so your own index is used")


def test_what_is_missing_is_no_failure(mirror):
    index, said = choose(mirror.pattern, seconds=20)
    assert (index.offer_of("torchcodec"), index.url) == (None, f"{mirror.url}/whl/cu126")
    assert said == [f"note: torch is looked for at {index.url}"]


def test_a_file_with_no_local_version_counts_unless_it_is_older_than_the_index(mirror):
    index, _ = choose(mirror.pattern, ["2.0.1", "2.14.1"], seconds=20)
    assert index.offer_of("torch")[1:] == (["2.14.1"], ["2.0.1"])

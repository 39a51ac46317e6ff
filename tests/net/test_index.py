"""What an index, a channel or a server says of a file, short of sending it."""

import hashlib

import pytest
import requests

from gpu_arch.errors import FetchError
from gpu_arch.net.channel import channel_packages
from gpu_arch.net.http import requests_opener
from gpu_arch.net.index import Index, IndexOptions
from gpu_arch.net.remote import RemoteIdentity, identify
from tests.support.packages import conda_package, sdist, wheel


@pytest.mark.parametrize("sizes", [True, False])
def test_one_page_gives_the_wheels_their_sizes_and_the_sdists(tmp_path, serve, sizes):
    path = wheel(tmp_path, "app", "2.0+cu126")
    sdist(tmp_path, "app", "1.0")
    sdist(tmp_path, "app", "3.0")
    asked = []
    server = serve(tmp_path, sizes=sizes, fault=lambda handler: asked.append(handler.path))
    files = Index(IndexOptions(server.index_url)).files("app")
    [artifact] = files.wheels
    assert artifact.sha256 == hashlib.sha256(path.read_bytes()).hexdigest()
    assert artifact.size == (path.stat().st_size if sizes else None)
    assert (sorted(files.sdists), asked) == (["1.0", "3.0"], ["/simple/app/"])


def test_a_channel_gives_sizes(tmp_path):
    path = conda_package(tmp_path, "app", "1.0")
    [artifact] = channel_packages(str(tmp_path), ["app"], ["linux_x86_64"])
    assert artifact.size == path.stat().st_size


def test_a_channels_error_gives_the_status_and_no_credentials(tmp_path, serve):
    server = serve(tmp_path, fault=lambda handler: handler.reply(401) or True)
    url = server.url.replace("//", "//me:hun'ter2@")
    with pytest.raises(FetchError, match="HTTP 401") as raised:
        channel_packages(f"{url}/t/ter2/main", ["app"], ["linux_x86_64"])
    assert "ter2" not in str(raised.value)


@pytest.mark.parametrize("ranges", [True, False])
def test_a_file_is_identified_by_one_request(tmp_path, serve, ranges):
    path = wheel(tmp_path, "app", "1.0")
    asked = []
    server = serve(tmp_path, ranges=ranges, fault=asked.append)
    identity = identify(f"{server.url}/{path.name}", requests_opener(requests.Session()))
    assert identity == RemoteIdentity(path.stat().st_size, f'"{path.stat().st_mtime_ns}"')
    assert len(asked) == 1


def test_identifying_reads_no_body_and_does_without_ranges_or_an_etag(tmp_path, serve):
    date = "Wed, 21 Oct 2015 07:28:00 GMT"

    def headers_only(handler):
        if "Range" in handler.headers:
            handler.reply(501)
        else:
            handler.reply(200, Content_Length=1 << 30, Last_Modified=date)
        return True

    url = f"{serve(tmp_path, fault=headers_only).url}/x.whl"
    assert identify(url, Index(IndexOptions()).opener) == RemoteIdentity(1 << 30, date)


@pytest.mark.parametrize(
    ("attribute", "is_yanked"), [("data-yanked", True), ('data-yanked=""', True), ("", False)]
)
@pytest.mark.parametrize("is_folder", [True, False])
def test_a_file_is_yanked_with_or_without_a_reason(
    attribute, is_yanked, is_folder, tmp_path, serve
):
    page = f'<a href="../app-1%2Bcpu-py3-none-any.whl#sha256={"a" * 64}" {attribute}>app</a>'
    (tmp_path / "app").mkdir()
    (tmp_path / "app/index.html").write_text(page)

    def reply(handler):
        return handler.reply(200, page.encode(), Content_Type="text/html") or True

    url = tmp_path.as_uri() if is_folder else serve(tmp_path, fault=reply).url
    [artifact] = Index(IndexOptions(url)).wheels("app")
    assert (artifact.yanked, artifact.version, artifact.sha256) == (is_yanked, "1+cpu", "a" * 64)
    assert artifact.location == f"{url}/app-1%2Bcpu-py3-none-any.whl"


def test_a_later_major_of_the_json_api_is_refused(tmp_path, serve):
    def reply(handler):
        page = b'{"meta": {"api-version": "2.0"}, "files": []}'
        return handler.reply(200, page, Content_Type="application/vnd.pypi.simple.v1+json") or True

    with pytest.raises(FetchError, match=r"version 2\.0 of the index's API.*upgrade gpu-arch"):
        Index(IndexOptions(serve(tmp_path, fault=reply).url)).files("app")

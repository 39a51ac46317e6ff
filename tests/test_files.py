import os

import pytest

from gpu_arch.base.files import read_text, save
from gpu_arch.errors import InputError

MARKED = ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be")


@pytest.mark.parametrize(("mark", "encoding"), [("", "utf-8"), *(("\ufeff", e) for e in MARKED)])
def test_the_byte_order_mark_names_the_encoding(tmp_path, mark, encoding):
    path = tmp_path / "file"
    for text in ("", "jax", "cache = /home/ÅÄÖ/€5\n", "cache=模型", "torch\u200b==2"):
        path.write_bytes((mark + text).encode(encoding))
        assert read_text(str(path)) == text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("ending", ["\r\n", "\r", "\r\r\n"])
def test_line_endings_and_a_final_ctrl_z_are_made_plain(tmp_path, encoding, ending):
    (tmp_path / "file").write_bytes(f"a{ending}é{ending}\x1a".encode(encoding))
    assert read_text(str(tmp_path / "file")) == "a\né\n"


def test_a_comment_in_another_code_page_does_no_harm(tmp_path):
    (tmp_path / "file").write_bytes("jax # モデル、".encode("shift_jis"))
    assert read_text(str(tmp_path / "file")).startswith("jax # ")


@pytest.mark.parametrize("data", [b"\x7fELF\2\1\1\0\0\0\xff", "jax".encode("utf-16-le")])
def test_a_binary_file_or_utf_16_with_no_mark_is_refused(tmp_path, data):
    (tmp_path / "file").write_bytes(data)
    with pytest.raises(InputError, match=r"not a text file.*save it as UTF-8"):
        read_text(str(tmp_path / "file"))


def test_a_pipe_is_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="not a regular file"):
        save(str(tmp_path / "pipe"), "text")
    assert (tmp_path / "pipe").is_fifo()

import pytest

import lull
from lull_runtime.system.decoding import decode
from lull_runtime.system.encodings import detect
from lull_runtime.tools.attachments import attach


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_mark_decides_and_line_ends_become_line_feeds(encoding):
    decoded = decode("Größe\r\nzwei\rdrei \ufffd".encode(encoding))
    assert decoded.text == "Größe\nzwei\ndrei \ufffd"
    assert decoded.notice("AGENTS.md") is None


def test_one_bad_byte_costs_one_character_and_a_notice():
    decoded = decode("Größe ".encode() + b"\xff")
    assert decoded.text == "Größe \ufffd"
    assert decoded.notice("AGENTS.md").startswith("AGENTS.md: some bytes are not UTF-8")


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-32"])
def test_an_encoding_that_is_not_understood_does_not_pass_silently(encoding):
    assert decode("text".encode(encoding)).damaged


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_read_text_takes_any_common_encoding(tmp_path, encoding):
    (tmp_path / "f").write_bytes("Größe der Straße\r\n".encode(encoding))
    assert lull.read_text(tmp_path / "f") == "Größe der Straße\n"


def test_one_bad_byte_garbles_nothing_else_in_a_users_file(tmp_path):
    (tmp_path / "f").write_bytes("Größe ".encode() + b"\xff")
    notices = []
    assert lull.read_text(tmp_path / "f") == "Größe \ufffd"
    assert "Größe \ufffd" in attach("f", tmp_path, notices.append)
    assert [notice.partition(":")[0] for notice in notices] == ["f"]


@pytest.mark.parametrize("text", ["BM is a prefix\n", "MZ too\n", "\x1b[31mred\x1b[0m\n"])
def test_text_that_starts_like_a_binary_file_is_text(text):
    assert detect(text.encode()).read(text.encode()) == text


@pytest.mark.parametrize(
    ("encoding", "words", "certain"),
    [
        ("cp1252", "Größe der Straße prüfen", True),
        ("cp1252", "vérifie la clé déjà créée", True),
        ("cp1252", "configuración del año, não são", True),
        ("cp1252", "Copyright © “Søren Åberg”", True),
        ("cp1251", "проверка размера файла", False),
        ("shift_jis", "ファイルの大きさを確認する", False),
        ("gbk", "检查文件的大小", False),
    ],
)
def test_a_legacy_file_in_another_script_is_not_taken_for_a_western_one(encoding, words, certain):
    source = "def size(path):\n    return len(path)\n" * 20 + f"# {words}\n"
    found = detect(source.encode(encoding))
    assert (found.name, found.certain) == ("cp1252", certain)

"""Encodings and compression."""

import bz2
import gzip
import lzma

import pytest

from tests.models.support import CASES, CLEAN


def test_another_encoding_can_be_named(command):
    latin1 = CASES / "refuse/latin1.conllu"
    assert command("parse", latin1, "--encoding", "latin-1").out == command("parse", CLEAN).out
    assert "unknown encoding 'klingon'" in command("parse", latin1, "--encoding", "klingon", status=1).err


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_a_byte_order_mark_announces_utf16(command, write, encoding):
    path = write(f"\ufeff{CLEAN.read_text('utf-8')}".encode(encoding))
    assert command("parse", path).out == command("parse", CLEAN).out


def test_utf16_without_a_byte_order_mark_must_be_named(command, write):
    path = write(CLEAN.read_text("utf-8").encode("utf-16-le"))
    assert "line 1: a NUL character; is it UTF-16" in command("parse", path, status=1).err
    assert command("parse", path, "--encoding", "utf-16-le").out == command("parse", CLEAN).out


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_compressed_files_go_in_and_out(command, write, tmp_path, suffix, module):
    packed, expected = module.compress(CLEAN.read_bytes()), command("parse", CLEAN).out
    command("parse", write(packed, f"in.{suffix}"), "--output", tmp_path / f"out.{suffix}")
    assert module.decompress((tmp_path / f"out.{suffix}").read_bytes()).decode() == expected
    for damaged in (packed[:-12], packed[:30] + bytes(20) + packed[50:]):
        assert "cut: damaged gzip" in command("parse", write(damaged, "cut"), status=1).err


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("unpacked.gz", CLEAN.read_bytes()),
        ("packed.conllu", gzip.compress(CLEAN.read_bytes())),
        ("utf16.gz", gzip.compress(CLEAN.read_text("utf-8").encode("utf-16"))),
        ("joined.gz", gzip.compress(CLEAN.read_bytes()[:50]) + gzip.compress(CLEAN.read_bytes()[50:])),
        ("padded.gz", gzip.compress(CLEAN.read_bytes()) + bytes(100)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_compression_is_known_by_the_content(command, write, name, content):
    assert command("parse", write(content, name)).out == command("parse", CLEAN).out


def test_text_that_begins_as_bzip2_does_is_refused_with_the_cause(command, write):
    assert "bzip2" in command("parse", write("BZh is it\n"), "--format", "tokens", status=1).err

import os
import stat
import subprocess
import sys
import tempfile
from contextlib import contextmanager

import pytest

from oxherd.data.store.memory_file import shared_memory_file
from oxherd.errors import OxherdError

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="a memfd is Linux's")

HOLDER = """
import sys
from oxherd.data.store.memory_file import shared_memory_file
file = shared_memory_file("images")
file.seek(0, 2)
print(file.write(sys.argv[1].encode()), flush=True)
sys.stdin.read()"""


@pytest.fixture(autouse=True)
def own_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", None)


@contextmanager
def holder(text):
    """A process that appends the text to the file, and holds it."""
    with subprocess.Popen([sys.executable, "-c", HOLDER, text], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        assert child.stdout.readline()
        yield child


def content(name="images"):
    with shared_memory_file(name) as file:
        return os.pread(file.fileno(), 100, 0)


def kill(process):
    process.kill()
    process.wait()


def test_a_file_outlives_its_maker_and_ends_with_its_last_holder(tmp_path):
    with holder("first ") as maker, holder("second") as other:
        kill(maker)
        assert (content(), content("other images")) == (b"first second", b"")
        kill(other)
        assert content() == b""
    (listing,) = tmp_path.iterdir()
    assert len(listing.read_text().splitlines()) == 1 and stat.S_IMODE(listing.stat().st_mode) == 0o600


def test_a_descriptor_that_now_belongs_to_another_file_is_not_taken(tmp_path):
    (tmp_path / "notes").write_text("the user's")
    with shared_memory_file("images") as file, (tmp_path / "notes").open("r+") as notes:
        os.dup2(notes.fileno(), file.fileno())
        assert content() == b""


def test_a_damaged_list_of_holders_is_replaced_and_a_link_in_its_place_is_not_followed(tmp_path):
    content()
    (listing,) = tmp_path.iterdir()
    listing.write_bytes(b"\xff\0/proc/1")
    with shared_memory_file("images") as file:
        file.write(b"kept")
        assert content() == b"kept"

    (tmp_path / "notes").write_text("the user's")
    listing.unlink()
    listing.symlink_to(tmp_path / "notes")
    with pytest.raises(OxherdError, match=listing.name):
        content()
    assert (tmp_path / "notes").read_text() == "the user's"

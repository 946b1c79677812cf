"""Users' text reaches the terminal as text."""

import pickle

import pytest

from oxherd.cli import main
from oxherd.errors import OxherdError, StorageFailure
from oxherd.terminal.console import say, warn

RAW, SPELT = "a\x1b[2J\x9b\r\x07\u202e\udce9\nb", "a\\x1b[2J\\x9b\\r\\x07\\u202e\\udce9\nb"


def test_an_error_spells_out_control_characters_once_and_keeps_its_lines():
    error = StorageFailure(RAW)
    assert str(error) == str(pickle.loads(pickle.dumps(error))) == str(OxherdError(f"{error}")) == SPELT


@pytest.mark.parametrize("tell", [say, warn])
def test_notices_and_warnings_do_too(tell, capsys):
    tell(RAW)
    assert capsys.readouterr().err == SPELT + "\n"


def test_a_commands_error_does_too(tmp_path):
    with pytest.raises(SystemExit, match=r"no\\x1b\[31mthing does not exist"):
        main(["prepare", str(tmp_path / "no\x1b[31mthing"), "--out", str(tmp_path / "out")])


def test_the_spaces_and_joiners_of_other_scripts_stay():
    name = "写真\u3000一 9.41\u202fAM می\u200cرود"
    assert str(OxherdError(name)) == name

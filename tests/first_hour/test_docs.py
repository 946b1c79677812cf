"""What can be checked without running the examples."""

import re
import shlex

import pytest

from oxherd.cli.flags import split_arguments
from oxherd.cli.parser import COMMANDS, MODELS_COMMANDS, make_parser
from oxherd.config.keys import build, fields
from oxherd.config.resolve import chosen_for_a_sweep, chosen_settings, resolve
from oxherd.config.schema import Config
from tests.first_hour.examples import PAGES, ROOT, blocks

EXAMPLES = [
    *(f"{name} {example}" for name, entry in COMMANDS.items() for example in entry.examples),
    *(f"models {name} {example}" for name, entry in MODELS_COMMANDS.items() for example in entry.examples),
    *(
        f"{script or name} {flags}"
        for text in [
            *(block.code for page in PAGES for block in blocks(page)),
            (ROOT / "infra/rayjob.yaml").read_text(),
        ]
        for name, script, flags in re.findall(r"(?:^oxherd (\w+)|python pipelines/(\w+)\.py)([^#\n]*)", text, re.M)
    ),
]


@pytest.mark.parametrize("command", sorted(set(EXAMPLES)))
def test_every_command_in_the_docs_and_in_help_has_valid_flags(command, monkeypatch):
    monkeypatch.chdir(ROOT)
    words = shlex.split(command)
    given = split_arguments(make_parser(), words)
    (entry,) = (entry for entry in (COMMANDS | MODELS_COMMANDS).values() if entry.run is given["run"])
    settings = {key: value for key, value in given.items() if key not in ("run", "json", "config", *entry.arguments)}
    if words[0] == "train":
        assert resolve(chosen_settings(given.get("config"), settings), 100)
    elif words[0] == "tune":
        assert resolve(chosen_for_a_sweep(given.get("config"), settings)[1], 100)
    else:
        assert build(*entry.schemas, settings)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_make_targets_and_settings_exist_and_its_code_is_fenced(page):
    text = page.read_text()
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
    targets = set(re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.M))
    assert set(re.findall(r"(?:^|`)make ([\w-]+)", text, re.M)) <= targets
    named = re.findall(r"`(?:--)?((?:assign|augment|optim|evaluate|dataset|loss)\.(?!py`)[\w-]+)[` ]", text)
    assert {key.replace("-", "_") for key in named} <= dict(fields(Config)).keys()
    assert all(block.language for block in blocks(page))
    assert not re.search(r"\n\n    \S", re.sub(r"^```.*?^```$", "", text, flags=re.M | re.S))

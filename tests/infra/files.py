"""The deployment files, and the programs that check them."""

import shutil
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).parents[2]


class _Loader(yaml.SafeLoader):
    """Reads CloudFormation's `!Ref Name` as {"Ref": "Name"}."""


_Loader.add_multi_constructor("!", lambda loader, tag, node: {tag: loader.construct_scalar(node)})


def load(name):
    return yaml.load((ROOT / name).read_text(), _Loader)


def program(name, source):
    return shutil.which(name) or pytest.skip(f"needs `{name}` on PATH ({source})")

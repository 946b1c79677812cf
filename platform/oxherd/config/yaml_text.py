"""The one YAML reader, for config files and dataset descriptions."""

from typing import Any

from ruamel.yaml import YAML, YAMLError

from oxherd.errors import OxherdError

MAX_YAML_BYTES = 2**20


def parse_yaml(content: bytes, file_name: str) -> Any:
    """Dicts, lists and strings only.

    Scalars stay as typed, so a class called `no` or `007` keeps its name, `1e-3` is converted by whoever knows that it
    is a number, and tags are never run.
    """
    if len(content) > MAX_YAML_BYTES:
        raise OxherdError(f"{file_name} is larger than {MAX_YAML_BYTES // 2**20} MiB, the limit for a YAML file.")
    try:
        return YAML(typ="base", pure=True).load(content)
    except (YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f", line {mark.line + 1}" if mark else ""
        problem = getattr(error, "problem", None) or str(error).splitlines()[0]
        raise OxherdError(f"{file_name}{place} is not valid YAML: {problem}. Fix it, and save it as UTF-8.") from error

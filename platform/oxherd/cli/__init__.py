"""Flags in, one library call, output out. A verb imports what it needs only when it runs, so `--help` is instant."""

import json
import logging
import sys
from collections.abc import Sequence

from oxherd.cli.flags import split_arguments
from oxherd.cli.parser import make_parser
from oxherd.errors import OxherdError


def main(arguments: Sequence[str] | None = None) -> None:
    try:
        given = split_arguments(make_parser(), arguments)
        run, as_json = given.pop("run"), given.pop("json", False)
        if given.pop("verbose", False):
            logging.basicConfig()
            logging.getLogger("oxherd").setLevel(logging.DEBUG)
        result = run(given)
    except OxherdError as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt as interrupt:
        print(" ".join(["Interrupted.", *interrupt.args]), file=sys.stderr)
        sys.exit(130)
    if as_json:
        print(json.dumps(result))

"""Flags in, one library call, output out. A command imports only when it runs, so `--help` is instant."""

import atexit
import gc
import json
import logging
import os
import sys
from collections.abc import Sequence

from oxherd.cli.flags import split_arguments
from oxherd.cli.parser import make_parser
from oxherd.errors import OxherdError
from oxherd.text import printable


def program(*command: str) -> None:
    """A process that is nothing but this command. Collecting torch's million objects would add seconds to it."""
    gc.set_threshold(50_000)
    # Registered before any library's handler, so it runs after them. Triton would then list frozen objects as leaks.
    atexit.register(_silence_stderr)
    try:
        main([*command, *sys.argv[1:]])
    finally:
        gc.freeze()


def _silence_stderr() -> None:
    sys.stderr.flush()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def main(arguments: Sequence[str]) -> None:
    try:
        given = split_arguments(make_parser(), arguments or ["--help"])
        run, as_json = given.pop("run"), given.pop("json", False)
        if given.pop("verbose", False):
            logging.basicConfig()
            logging.getLogger("oxherd").setLevel(logging.DEBUG)
        result = run(given)
    except OxherdError as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt as interrupt:
        print(printable(" ".join(["Interrupted.", *interrupt.args])), file=sys.stderr)
        sys.exit(130)
    if as_json:
        print(json.dumps(result))

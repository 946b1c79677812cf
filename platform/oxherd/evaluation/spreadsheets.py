"""Users' text in a CSV file."""

import re

_FORMULA_START = re.compile(r"(^|[;\t\r\n])(?=[\s\"]*[=+\-@])")


def as_text_cell(text: str) -> str:
    """A quote keeps it from being run as a formula, also where a spreadsheet splits cells at semicolons or tabs."""
    return _FORMULA_START.sub(r"\1'", text)

"""Making text fit to show."""

from oxherd_runtime.printable import printable, printable_lines

__all__ = ["counted", "first_line", "printable", "printable_lines", "valid_utf8"]


def valid_utf8(text: str) -> str:
    """A file name in another encoding reaches Python with characters that cannot be written. Each becomes `?`."""
    return text.encode(errors="replace").decode()


def counted(count: int, thing: str) -> str:
    if count == 1:
        return f"1 {thing}"
    ending = "es" if thing.endswith("s") else "s"
    return f"{count:,} {thing}{ending}"


def first_line(error: BaseException) -> str:
    """Of a library's error, to stand inside one of our sentences."""
    return str(error).strip().partition("\n")[0][:300].rstrip(". ")

"""Making text fit to show."""


def printable(text: str) -> str:
    """Control characters, such as a terminal's escape codes, are spelt out rather than obeyed."""
    return text if text.isprintable() else "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def valid_utf8(text: str) -> str:
    """A file name in another encoding reaches Python with characters that cannot be written. Each becomes `?`."""
    return text.encode(errors="replace").decode()


def counted(count: int, thing: str) -> str:
    ending = "" if count == 1 else "es" if thing.endswith("s") else "s"
    return f"{count:,} {thing}{ending}"

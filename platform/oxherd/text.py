"""Showing text that came from users' files."""


def printable(text: str) -> str:
    """Control characters, such as a terminal's escape codes, are spelt out rather than obeyed."""
    return text if text.isprintable() else "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def valid_utf8(text: str) -> str:
    """A file name in another encoding reaches Python with characters that cannot be written. Each becomes `?`."""
    return text.encode(errors="replace").decode()

from pathlib import Path


def snapshot(folder):
    """Differs once any file in the folder is added, removed or written."""
    return {path: (path.stat().st_size, path.stat().st_mtime_ns) for path in Path(folder).rglob("*") if path.is_file()}

"""Running on Ray. The only importer of it. This file alone does without, as Ray takes seconds to import."""

import os
import sys


def has_own_cluster() -> bool:
    """Whether the user has one: named in RAY_ADDRESS, or connected to with their own `ray.init`."""
    is_connected = "ray" in sys.modules and sys.modules["ray"].is_initialized()
    return is_connected or os.environ.get("RAY_ADDRESS", "") not in ("", "local")


def wants_ray() -> bool:
    """RAY_ADDRESS=local asks for the embedded cluster even where one process would do."""
    return has_own_cluster() or os.environ.get("RAY_ADDRESS") == "local"

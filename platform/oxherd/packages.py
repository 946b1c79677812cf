"""The folders of the running code, which is hashed, stored with a model and sent to a cluster."""

from pathlib import Path

import oxherd
import oxherd_models
import oxherd_runtime

PACKAGES = [Path(package.__file__ or "").parent for package in (oxherd, oxherd_models, oxherd_runtime)]

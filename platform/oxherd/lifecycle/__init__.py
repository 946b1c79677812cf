"""The life of a run, whether it is a `train`, a trial or a rerun: claim, execute, restart, track and publish."""

"""The MLflow UI on a storage folder."""

import asyncio
import os
import socket
import sys
from typing import NoReturn

from oxherd.config.keys import without_secrets
from oxherd.errors import OxherdError
from oxherd.notices import is_verbose
from oxherd.storage.folders import Storage
from oxherd.text import printable
from oxherd.tracking.store import open_store, users_uri
from oxherd.tracking.views import EXPERIMENTS_PATH, recent_experiments, save_runs_view

HOST = "127.0.0.1"  # the UI has no login


def serve_ui(storage: Storage, port: int) -> NoReturn:
    """Replaces this process with the server."""
    if (uri := users_uri()) and uri.startswith(("http://", "https://")):
        raise OxherdError(f"MLFLOW_TRACKING_URI names a server, which has its own UI: open {without_secrets(uri)}.")
    store = open_store(storage)
    try:
        socket.create_server((HOST, port)).close()
    except (OSError, OverflowError) as error:
        raise OxherdError(f"Cannot listen on port {port}: it is in use or not allowed. Pass another --port.") from error

    print(f"MLflow will show the runs in {printable(store.shown_uri)} in a few seconds. Ctrl-C ends it.")
    paths = {each.name: save_runs_view(store, each.experiment_id) for each in recent_experiments(store)}
    for name, path in (paths or {"All experiments": EXPERIMENTS_PATH}).items():
        print(f"  {printable(name)}: http://{HOST}:{port}/{path}", flush=True)
    level = "info" if is_verbose() else "critical"
    # Through the environment, so that a password in the URI stays out of the process list.
    settings = {
        "MLFLOW_BACKEND_STORE_URI": store.uri,
        "OXHERD_STORAGE": storage.root,
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        "MLFLOW_LOGGING_LEVEL": level.upper(),
        "PYTHONWARNINGS": "default" if is_verbose() else "ignore",
    }
    command = [sys.executable, "-m", "mlflow", "server", "--host", HOST, "--port", str(port), "--workers", "1"]
    command += ["--artifacts-destination", storage.mlflow_artifacts]
    command += ["--uvicorn-opts", f"--log-level {level} --loop {__name__}:{server_event_loop.__name__}"]
    os.execve(sys.executable, command, os.environ | settings)


def server_event_loop() -> asyncio.AbstractEventLoop:
    """Uvicorn calls this in the server's process, which must open the store too, to find a moved storage's files."""
    from mlflow.server import app

    from oxherd.tracking.ui_defaults import with_ap_first, with_preferences

    open_store(Storage.at(None))
    app.after_request(with_preferences)
    app.after_request(with_ap_first)
    return asyncio.new_event_loop()

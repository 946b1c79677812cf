"""What MLflow's pages open on, where no address or saved view can choose. These change the replies of `oxherd ui`."""

import json

from flask import Response, request

from oxherd.tracking.metric_log import BEST, VAL

# They are kept in the browser. Without the first, links from the table of runs lead on to the pages about LLM tracing.
PREFERENCES = {"mlflow.workflowType_v1": "machine_learning", "mlflow.assistant.fab.autoOpenedOnFirstLoad_v1": True}
RUN_REQUESTS = ("/ajax-api/2.0/mlflow/runs/get", "/ajax-api/2.0/mlflow/runs/search")


def with_preferences(response: Response) -> Response:
    """Makes the start page set those that the user has not chosen."""
    if request.path == "/" and response.status_code == 200:
        lines = (f"localStorage[{json.dumps(key)}] ??= '{json.dumps(value)}';" for key, value in PREFERENCES.items())
        response.direct_passthrough = False
        response.set_data(response.get_data(as_text=True).replace("<head>", f"<head><script>{''.join(lines)}</script>"))
    return response


def with_ap_first(response: Response) -> Response:
    """Compare opens on the first metric that the runs share, which would be the first that was logged: the loss."""
    if request.path in RUN_REQUESTS and response.status_code == 200:
        reply = json.loads(response.get_data())
        for run in [reply["run"]] if "run" in reply else reply.get("runs", []):
            run.get("data", {}).get("metrics", []).sort(
                key=lambda metric: (metric["key"] != BEST, metric["key"] != VAL)
            )
        response.set_data(json.dumps(reply))
    return response

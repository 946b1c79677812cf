"""MLflow's pages keep their preferences in the browser, and begin with those for language models."""

import json

from flask import Response, request

# Without the first, any link that leaves the table of runs leads on to MLflow's pages about tracing.
PREFERENCES = {"mlflow.workflowType_v1": "machine_learning", "mlflow.assistant.fab.autoOpenedOnFirstLoad_v1": True}


def with_preferences(response: Response) -> Response:
    """Makes the start page set those that the user has not chosen."""
    if request.path == "/" and response.status_code == 200:
        lines = (f"localStorage[{json.dumps(key)}] ??= '{json.dumps(value)}';" for key, value in PREFERENCES.items())
        response.direct_passthrough = False
        response.set_data(response.get_data(as_text=True).replace("<head>", f"<head><script>{''.join(lines)}</script>"))
    return response

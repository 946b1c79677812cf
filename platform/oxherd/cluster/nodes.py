"""Pinning work to nodes, and asking them questions."""

from collections.abc import Callable, Iterable
from typing import Any

import ray

from oxherd.errors import OxherdError

SECONDS_FOR_AN_ANSWER = 60
SECONDS_FOR_A_RESERVATION = 3
DRAINED = "A node is being drained. Saving a checkpoint at step {step}, to continue on other nodes."


def on_nodes(node_ids: Iterable[str]) -> dict[str, str]:
    """A label selector."""
    return {"ray.io/node-id": f"in({','.join(node_ids)})"}


def on_this_node() -> dict[str, str]:
    return on_nodes([ray.get_runtime_context().get_node_id()])


def this_node_is_drained() -> bool:
    """Only Ray Train's workers are told. Others can find out, because such a node takes no new reservation."""
    probe = ray.util.placement_group([{"memory": 1}], bundle_label_selector=[on_this_node()])
    try:
        return not probe.wait(SECONDS_FOR_A_RESERVATION)
    finally:
        ray.util.remove_placement_group(probe)


def live_nodes() -> dict[str, dict[str, float]]:
    """Their resources, by node id."""
    return {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}


def other_nodes(resource: str) -> list[str]:
    here = ray.get_runtime_context().get_node_id()
    return [node for node, resources in live_nodes().items() if resources.get(resource) and node != here]


def ask_nodes[T](node_ids: Iterable[str], question: Callable[..., T], *arguments: Any) -> dict[str, T]:
    """Runs the function on each. A node that is lost or stays silent is left out."""
    task: Any = ray.remote(num_cpus=0, max_retries=0)(question)
    asked = {task.options(label_selector=on_nodes([node])).remote(*arguments): node for node in node_ids}
    answered, silent = ray.wait(list(asked), num_returns=len(asked), timeout=SECONDS_FOR_AN_ANSWER)
    for reference in silent:
        ray.cancel(reference)
    answers = {}
    for reference in answered:
        try:
            answers[asked[reference]] = ray.get(reference)
        except (ray.exceptions.RayTaskError, ray.exceptions.RuntimeEnvSetupError) as error:
            cause = str(error).strip().splitlines()[-1]
            raise OxherdError(f"Oxherd cannot run on the node {asked[reference][:8]}: {cause}") from error
        except ray.exceptions.RayError:
            continue
    return answers

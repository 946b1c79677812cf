"""Pinning work to nodes."""

from collections.abc import Iterable

import ray


def on_nodes(node_ids: Iterable[str]) -> dict[str, str]:
    """A label selector."""
    return {"ray.io/node-id": f"in({','.join(node_ids)})"}


def on_this_node() -> dict[str, str]:
    return on_nodes([ray.get_runtime_context().get_node_id()])


def other_nodes(resource: str) -> list[str]:
    """Those that are up, and have some of the resource."""
    here = ray.get_runtime_context().get_node_id()
    nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get(resource)]
    return [node["NodeID"] for node in nodes if node["NodeID"] != here]

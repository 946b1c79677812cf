"""The leader's events on their way to the driver, and the driver's wish to stop on its way back.

`ray.train.report` would make every worker wait for the others, and for the controller, at each event.
"""

from typing import Any

import ray

from oxherd.cluster.nodes import on_this_node


class Mailbox:
    """Letters are pickled events, so that this actor starts without importing what they are made of."""

    def __init__(self) -> None:
        self._letters: list[bytes] = []
        self._to_stop: set[str] = set()

    def put(self, letter: bytes | None, sender: str = "") -> bool:
        """Returns whether the driver wants the sender to stop."""
        if letter:
            self._letters.append(letter)
        return sender in self._to_stop

    def take_all(self) -> list[bytes]:
        letters, self._letters = self._letters, []
        return letters

    def request_stop(self, sender: str = "") -> None:
        self._to_stop.add(sender)


def open_mailbox() -> Any:
    """On this node, so that it is lost only with its owner."""
    return ray.remote(num_cpus=0, label_selector=on_this_node())(Mailbox).remote()

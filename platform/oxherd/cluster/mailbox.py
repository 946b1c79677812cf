"""The leader's events on their way to the driver, and the driver's wish to stop on its way back.

`ray.train.report` would make every worker wait for the others, and for the controller, at each event.
"""


class Mailbox:
    """Letters are pickled events, so that this actor starts without importing what they are made of."""

    def __init__(self) -> None:
        self._letters: list[bytes] = []
        self._stop_requested = False

    def put(self, letter: bytes | None) -> bool:
        """Returns whether the driver wants the run to stop."""
        self._letters += [letter] if letter else []
        return self._stop_requested

    def take_all(self) -> list[bytes]:
        letters, self._letters = self._letters, []
        return letters

    def request_stop(self) -> None:
        self._stop_requested = True

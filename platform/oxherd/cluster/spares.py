"""Room for more workers, as an elastic run looks for it."""

import ray


class Spares:
    """A reservation for each further worker. It makes an autoscaler add nodes, and holds them against other jobs."""

    def __init__(self, count: int, resources: dict[str, float]) -> None:
        bundle = {name: amount for name, amount in resources.items() if amount}
        self._reservations = [ray.util.placement_group([bundle]) for _ in range(count)]
        self._granted = [reservation.ready() for reservation in self._reservations]

    def granted(self, wait_seconds: float = 0) -> int:
        if not self._granted:
            return 0
        return len(ray.wait(self._granted, num_returns=len(self._granted), timeout=wait_seconds)[0])

    def close(self) -> None:
        for reservation in self._reservations:
            ray.util.remove_placement_group(reservation)

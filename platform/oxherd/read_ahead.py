"""Reading and decoding on threads, while the network runs."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor


def read_ahead[Source, Result](
    read: Callable[[Source], Result], sources: Iterable[Source], threads: int, most: int
) -> Iterator[Result]:
    """Like `map`, in order, with at most `most` results waiting."""
    if not threads:
        yield from map(read, sources)
        return
    reading: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(threads, "oxherd-read") as pool:
        for source in sources:
            reading.append(pool.submit(read, source))
            if len(reading) > most:
                yield reading.popleft().result()
        yield from (future.result() for future in reading)

"""Runs one peer for the benchmarks, a command to a line.

The first argument is the source of a script that defines a class `Peer`, with the methods
`run(count)` and `check(total)`. The other arguments go to its constructor. Times are
divided by its attribute `parts`, if it has one.
"""

import sys
import time
from typing import Any


def settle() -> None:
    """Waits until no thread of the peer spins, so that it cannot slow the next subject."""
    window = 0.005
    for _ in range(1000):
        before = time.process_time()
        time.sleep(window)
        if time.process_time() - before < window / 10:
            return
    sys.exit("a thread is still busy long after the peer finished")


def main() -> None:
    source, *arguments = sys.argv[1:]
    # Only replies may reach the pipe, whatever the peer prints.
    replies, sys.stdout = sys.stdout, sys.stderr
    script: dict[str, Any] = {"__name__": "peer"}
    try:
        exec(compile(source, "<peer>", "exec"), script)  # noqa: S102
    except ModuleNotFoundError as error:
        print("absent", error.name, file=replies, flush=True)
        return
    peer = script["Peer"](*arguments)
    print(getattr(peer, "parts", 1), file=replies, flush=True)
    for line in sys.stdin:
        method, number = line.split()
        call, count = getattr(peer, method), int(number)
        start = time.perf_counter_ns()
        call(count)
        elapsed = time.perf_counter_ns() - start
        settle()
        print(elapsed, file=replies, flush=True)


if __name__ == "__main__":
    main()

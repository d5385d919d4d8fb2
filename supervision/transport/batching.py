"""How long a frame or a commit waits for more to go with it. Each costs about as much as a whole case."""

PER_REQUEST_S = 120e-6
PER_BATCHED_S = 500e-6
SHORTEST_S = 0.001
"""The loop's timers are no finer."""
LONGEST_S = 0.02


def linger_s(in_hand: int, last_batch: int) -> float:
    """`in_hand` counts the requests that are not yet answered, and `last_batch` those that went together last time.

    With few others in hand, a wait would cap the rate. After a small batch, the others are waiting for something else.
    """
    wait_s = min(LONGEST_S, (in_hand - last_batch) * PER_REQUEST_S, (last_batch - 2) * PER_BATCHED_S)
    return wait_s if wait_s >= SHORTEST_S else 0

"""What native code reports to the back end that called it."""

from srgrad_engine.errors import DeadlineExceeded

# The worst comes first. A callback that raises, which only lack of memory causes, returns 0.
FAILED, EXPIRED, NEEDS_CAREFUL, DONE = range(4)


def require_done(outcome: int) -> int:
    """Raise the error that an outcome stands for, or else return it."""
    if outcome == EXPIRED:
        raise DeadlineExceeded
    if outcome == FAILED:
        raise MemoryError("a kernel could not allocate its scratch memory")
    return outcome

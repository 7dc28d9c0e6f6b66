"""Refusals. Each class carries the stable code under which it reaches the user."""

from typing import ClassVar


class Refusal(Exception):
    """A request that cannot be served; the message names the cause and the way out."""

    code: ClassVar[str]


class InvalidRequest(Refusal):
    """A field of the request is wrong, or does not suit the dataset."""

    code = "invalid_request"


class InvalidDataset(Refusal):
    """The data cannot be read as a table of numbers."""

    code = "invalid_dataset"


class InvalidTheta(Refusal):
    """A theta does not suit its model."""

    code = "invalid_theta"


class InvalidExpression(Refusal):
    """An expression cannot be read. `position` is where the fault lies."""

    code = "invalid_expression"

    def __init__(self, detail: str, position: int | None = None) -> None:
        super().__init__(detail)
        self.position = position

    def at(self, position: int, unit: str = "position") -> "InvalidExpression":
        return InvalidExpression(f"at {unit} {position}: {self}", position)


class TooLarge(Refusal):
    """The request is past one of the limits."""

    code = "too_large"


class DeadlineExceeded(Refusal):
    """The work did not end in time."""

    code = "deadline"

    def __init__(self, detail: str = "the work passed its timeout; raise `timeout` or ask for less") -> None:
        super().__init__(detail)


class DeviceUnavailable(Refusal):
    """The GPU cannot be used. Work on the CPU goes on."""

    code = "device_unavailable"


def detached(refusal: Refusal) -> Refusal:
    """Strip a refusal of the frames that it was raised in, so that it can be kept as a result."""
    refusal.__context__ = None
    return refusal.with_traceback(None)


def quoted(value: object) -> str:
    """A user's text or value as a message may show it: escaped and short."""
    if isinstance(value, list | dict):
        return "a list" if isinstance(value, list) else "an object"
    text = repr(value[:200] if isinstance(value, str) else value)
    return text if len(text) <= 80 else f"{text[:77]}..."

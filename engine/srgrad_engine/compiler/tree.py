"""A tree in canonical form, which is what is cached, stored and compiled."""

from hashlib import blake2b

from srgrad_engine.arrays import Tape
from srgrad_engine.compiler.canonical import canonical


class CompiledTree:
    """`key` is a hash of the structure. `parameters` is the length of theta that its writer declared."""

    __slots__ = ("key", "parameters", "tape")

    def __init__(self, tape: Tape, parameters: int) -> None:
        self.tape = canonical(tape)
        self.key = blake2b(self.tape.tobytes(), digest_size=16).hexdigest()
        self.parameters = parameters

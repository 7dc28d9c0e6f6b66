"""The optimizers as machine code, compiled once. They step on this processor whichever back end answers."""

import numpy as np

from srgrad_engine.arrays import Floats, Ints, Ragged, Records
from srgrad_engine.backends.outcomes import DONE, require_done
from srgrad_engine.backends.threads import ThreadPool
from srgrad_engine.native.addresses import address_at, address_in, call, floats_at, record_at
from srgrad_engine.native.jit import FLAG, FLOATS, INT, INTS, callback, kernel, records
from srgrad_engine.native.views import copy_into, vector_in
from srgrad_engine.optimizers.adam import adam
from srgrad_engine.optimizers.lbfgs import lbfgs
from srgrad_engine.optimizers.levenberg_marquardt import levenberg_marquardt
from srgrad_engine.optimizers.protocol import vectors_of
from srgrad_engine.optimizers.restarts import advance
from srgrad_engine.optimizers.states import FIT, FitStates

# So many steps are worth waking a thread for.
_FITS_A_THREAD = 256


def advance_lm(fit: int, memory: int, answered: int) -> int:
    advance(record_at(fit, FIT), floats_at(memory, 0), answered != 0, levenberg_marquardt)
    return DONE


def advance_lbfgs(fit: int, memory: int, answered: int) -> int:
    advance(record_at(fit, FIT), floats_at(memory, 0), answered != 0, lbfgs)
    return DONE


def advance_adam(fit: int, memory: int, answered: int) -> int:
    advance(record_at(fit, FIT), floats_at(memory, 0), answered != 0, adam)
    return DONE


# By method. Each is compiled apart, so that a first fit waits only for its own.
ADVANCE = [callback(each, short_loops=True) for each in (advance_lm, advance_lbfgs, advance_adam)]


@kernel(INT, records(FIT), FLOATS, INTS, FLOATS, INTS, FLAG)
def _tell(
    advance: int, states: Records, memory: Floats, items: Ints, answers: Floats, offsets: Ints, answered: bool
) -> int:
    for at in range(len(items)):
        length = offsets[at + 1] - offsets[at]
        answer = vectors_of(states[items[at]], memory).answer
        copy_into(vector_in(answer, 0, length), vector_in(answers, offsets[at], length))
        outcome: int = call(advance, (address_at(states, items[at]), address_in(memory), int(answered)))
        if outcome != DONE:
            return outcome
    return DONE


def tell(fits: FitStates, items: Ints, answers: Ragged | None, threads: ThreadPool) -> None:
    """Give these fits the answers to their questions or, without any, say that time ran out."""
    given = Ragged.zeros(np.zeros_like(items)) if answers is None else answers

    def tell_some(part: int) -> None:
        first, last = part * _FITS_A_THREAD, (part + 1) * _FITS_A_THREAD
        some = items[first:last], given.values, given.offsets[first : last + 1]
        require_done(_tell(ADVANCE[fits.method].address, fits.states, fits.memory, *some, given is answers))

    threads.share(-(-len(items) // _FITS_A_THREAD), threads.size, tell_some)

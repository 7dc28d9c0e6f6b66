"""The cache, against a list that is kept in order of use."""

import random

from srgrad_engine.lru import Lru


def test_it_keeps_what_was_used_last_within_its_budget():
    rng, cache, order = random.Random(0), Lru(100), []
    for step in range(1, 3000):
        keys = rng.sample(range(30), rng.randint(0, 6))
        held = {key: (value, size) for key, value, size in order}
        if rng.random() < 0.5:
            assert cache.get_many(keys) == [held[key][0] if key in held else None for key in keys]
            last = [(key, *held[key]) for key in keys if key in held]
            if cache.size < 50:
                # A cache that is under half full leaves its order as it is.
                keys = last = []
        else:
            sizes = [rng.choice([1, 5, 20, 60, 101]) for _ in keys]
            cache.put_many(dict.fromkeys(keys, step), sizes)
            last = [(key, step, size) for key, size in zip(keys, sizes, strict=True) if size <= 100]
        order = [entry for entry in order if entry[0] not in keys] + last
        while sum(size for *_, size in order) > 100:
            del order[0]
        assert (cache.keys(), cache.size) == ([key for key, *_ in order], sum(size for *_, size in order))

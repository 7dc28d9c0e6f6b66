"""JSON that is read or written in pieces is what it would be whole. The pieces are tiny here."""

import json
from random import Random

import numpy as np
import pytest

from srgrad_service.wire import large_json
from srgrad_service.wire.decoding import encode
from tests.processes import refusal

LEAVES = [0, -1.5, None, True, "", "a,b", '"]', "\\", '\\"{', "x: [é", [], {}]


def value_of(random, depth):
    if depth == 0 or random.random() < 0.2:
        return random.choice(LEAVES)
    members = [value_of(random, depth - 1) for _ in range(random.randrange(6))]
    return members if random.random() < 0.5 else {str(random.choice(LEAVES)): each for each in members}


def outcome(read, text):
    try:
        return read(text)
    except ValueError:
        return "refused"


@pytest.mark.parametrize("piece", [1, 9, 60])
def test_sound_and_damaged_texts_are_read_as_python_reads_them(monkeypatch, piece):
    monkeypatch.setattr(large_json, "_PIECE_BYTES", piece)
    random = Random(piece)
    for _ in range(300):
        text = json.dumps(value_of(random, 3), indent=random.choice([None, 3])).encode()
        place, mark = random.randrange(len(text)), random.choice([b"", *(bytes([c]) for c in b',:"\\[]{} ')])
        for given in (text, text[:place] + mark + text[place + 1 :], text[:place] + mark + text[place:]):
            in_pieces = outcome(lambda text: large_json.read_in_pieces(text, json.loads), given)
            assert in_pieces == outcome(json.loads, given), given


def test_a_reply_is_written_as_it_would_be_whole():
    reply = {"none": [], "one": [1], "rows": np.arange(200.0).reshape(-1, 2), "names": ["é"] * 33, "n": None}
    assert b"".join(large_json.written_in_pieces(reply, encode)) == encode(reply)


def test_a_fault_far_into_a_large_body_is_named_by_its_place(server):
    data, rows = server.register({"columns": {"x0": [1], "y": [2]}}), [[1.0]] * 1_200_000
    reply = data.post("predict", expression="x0", X=[*rows, [float("nan")]])
    assert refusal(reply, 422, "invalid_request").startswith("X[1200000][0]: input should be a finite number")
    assert data.ask("predict", expression="2*x0", X=rows)["predictions"] == [2] * len(rows)

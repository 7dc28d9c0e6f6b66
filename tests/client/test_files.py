"""Files of data and of models, through the client and the command line."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from srgrad_service.cli.main import main

ROOT = Path(__file__).parents[2]
X = np.arange(1000.0)


@pytest.mark.parametrize("header", ["T (°C),y\n", "# T (°C),y\n", 'A run\n# on a 5" pipe\nT (°C),y\ns,m\n'])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_a_file_with_comments_is_cut_into_shards_row_for_row(local, tmp_path, header, encoding):
    rows = "".join(f"{x},{2 * x}\n" + "#9,9\n# a note\n" * (x % 70 == 3) for x in X.tolist())
    (tmp_path / "data.csv").write_text(header + rows, encoding)
    data = local.register(tmp_path / "data.csv", encoding=encoding, shard_bytes=4000)
    assert (data.features, data.targets().tolist()) == (["T (°C)"], (2 * X).tolist())
    assert len(data.shards) > 2


def test_the_command_takes_a_program_and_warns_beside_its_json(server, tmp_path):
    (tmp_path / "model.py").write_text("def model(x, params):\n    return params[0] * x\n")
    (tmp_path / "data.txt").write_text("x   y\ns   m\n1   3\n2   6\n")
    files = [str(tmp_path / name) for name in ("data.txt", "model.py")]
    done = CliRunner().invoke(main, ["fit", *files, "--json", "--url", server.url])
    assert json.loads(done.stdout)["theta"] == pytest.approx([3])
    assert "units_assumed" in done.stderr


def test_the_example_finds_the_program_that_made_its_data(server):
    command = [sys.executable, ROOT / "examples/score_programs.py", server.url]
    loss, formula = subprocess.check_output(command, text=True).splitlines()[0].split(maxsplit=1)
    assert float(loss) == pytest.approx(0.02**2, rel=0.05)
    assert "exp(0.500" in formula

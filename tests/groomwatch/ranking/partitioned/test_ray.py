"""`--engine ray`, on two nodes in network namespaces that reach nothing else."""

import json
import shutil
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from chatcore.detection.model_files import read_weights

# Every process in these namespaces terminates when the first one does.
UNSHARE_COMMAND = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]


@pytest.mark.slow
@pytest.mark.deploy
@pytest.mark.skipif(find_spec("ray") is None, reason="needs the `ray` extra")
def test_ray_engine_with_killed_worker_matches_local_engine(rows, tiny_encoder, tmp_path, cli):
    link_command = ["ip", "link", "add", "type", "veth"]
    if not shutil.which("unshare") or subprocess.run([*UNSHARE_COMMAND, *link_command]).returncode:
        pytest.skip("Ray is only started in network namespaces of its own")
    (corpus_path := tmp_path / "chats.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    train_command = f"fl train --encoder {tiny_encoder} --mode central --no-cache -o {tmp_path}/model-"
    scan_command = (
        f"scan {corpus_path} --model {tmp_path}/model-local --encoder {tiny_encoder} --no-signals --top 40"
    )
    scan_command += f" -o {tmp_path}/queue-"
    cli(*f"{train_command}local".split())
    cli(*f"{scan_command}local".split())
    with tempfile.TemporaryDirectory() as short_directory:  # A socket's path is limited to 107 bytes.
        script = [sys.executable, Path(__file__).parent / "two_nodes.py", short_directory]
        subprocess.run(
            [*UNSHARE_COMMAND, *script, f"{scan_command}ray", f"{train_command}ray"], check=True, timeout=400
        )
    local_result, ray_result = ((tmp_path / f"queue-{engine}").read_text() for engine in ("local", "ray"))
    assert local_result == ray_result
    assert local_result.count("demo-") == 40
    local_result, ray_result = (read_weights(tmp_path / f"model-{engine}") for engine in ("local", "ray"))
    np.testing.assert_allclose(ray_result["embedding.weights"], local_result["embedding.weights"], atol=1e-6)

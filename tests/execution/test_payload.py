import shutil

import numpy as np
from PIL import Image

import crowdsafe
from crowdsafe.evaluation.chunks import EpisodeChunk
from crowdsafe.execution.executor import Job
from crowdsafe.execution.payload import JobPayload


def test_payload_runs_without_the_original_files(tmp_path, write_policy):
    (directory := tmp_path / "mine").mkdir()
    write_policy(directory)
    Image.fromarray(np.full((120, 100), 254, np.uint8)).save(directory / "map.png")
    (directory / "map.yaml").write_text(
        f"image: {directory}/map.png\nresolution: 0.1\norigin: [-5, -6, 0]\n"
        "negate: 0\noccupied_thresh: 0.65\nfree_thresh: 0.25"
    )
    scenario = crowdsafe.load_scenario("circle-5", {"floor.file": str(directory / "map.yaml")})
    chunk = EpisodeChunk(scenario, "a", f"{directory}/policy.py:act", 0, range(8))
    expected = chunk.run()
    payload = JobPayload.from_job(Job(chunk.run, chunk.list_required_files))
    shutil.rmtree(directory)
    assert payload.run().tobytes() == expected.tobytes()

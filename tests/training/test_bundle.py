import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import crowdsafe
from crowdsafe.policies.serialization import read_tensors
from crowdsafe.training.bundle import RecipeBundle
from crowdsafe.training.config import load_training_config

MAP = """
image: {}
resolution: 0.5
origin: [-6, -6, 0]
negate: 0
occupied_thresh: 0.65
free_thresh: 0.2
"""


@pytest.mark.parametrize("reward_function", ["code/bonus.py:reward", "code_package.bonus:reward"])
def test_moved_agent_trains_to_same_weights(reward_function, data, tiny_overrides, move_agent):
    for name in ("images", "code", "code_package"):
        Path(name).mkdir()
    Image.fromarray(np.full((24, 24), 254, np.uint8)).save("images/floor.png")
    Path("map.yaml").write_text(MAP.format(Path("images/floor.png").resolve()))
    Path("base.toml").write_text('extends = "circle-5"\nfloor.file = "map.yaml"')
    Path("site.toml").write_text('extends = "base.toml"\ncrowd.count = 2')
    Path("tracks.csv").write_text(
        "frame,id,x,y\n" + "".join(f"{frame},1,{frame / 40},2\n" for frame in range(200))
    )
    Path("scale.txt").write_text("2")
    Path("code/bonus_scale.py").write_text("FACTOR = 3")
    Path("code/bonus.py").write_text(
        "from pathlib import Path\nfrom bonus_scale import FACTOR\nSEND = ['../scale.txt']\n"
        "SCALE = float((Path(__file__).parent / SEND[0]).read_text())\n"
        "def reward(step): return step.reward * FACTOR * SCALE"
    )
    Path("code_package/scale.py").write_text("FACTOR = 3")
    Path("code_package/bonus.py").write_text(
        "from .scale import FACTOR\ndef reward(step): return step.reward * FACTOR"
    )
    shutil.copytree(data / "format-1/agent", "first")
    crowd = {"model": "recorded", "file": "tracks.csv", "fps": 4, "count": 0}
    overrides = {"scenario": "site.toml", "start_from": "first", "reward_function": reward_function}
    overrides |= {"mix": [{"scenario": "circle-5", "crowd": crowd}], "floor.file": "map.yaml"}
    crowdsafe.train("ppo", tiny_overrides | overrides, out="agent")
    directory = move_agent()

    retrained = crowdsafe.train(directory, out="retrained").folder
    expected, actual = (
        read_tensors(path / "weights.safetensors") for path in (directory, retrained)
    )
    assert actual[1]["checksum"] == expected[1]["checksum"]
    assert actual[1]["validation_score"] == expected[1]["validation_score"]


def test_recipe_of_built_in_names_copies_no_file():
    assert RecipeBundle(load_training_config("navigator")).files == {}
    assert RecipeBundle(load_training_config("cppo")).files == {}

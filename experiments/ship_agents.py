"""Train shipped agents from their recipes, and put their weights and cards in agents/.

Name `ppo` by itself first: the other crowd agents start from it.
"""

import argparse
import shutil
from pathlib import Path

from study import RUNS_DIRECTORY, train_agents

from crowdsafe.api.train import build_card
from crowdsafe.files import write_text
from crowdsafe.policies.catalog import CARD_FILENAME, WEIGHTS_FILENAME, list_shipped_agents
from crowdsafe.policies.serialization import read_tensors
from crowdsafe.training.config import load_training_config

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", choices=list_shipped_agents())
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--cards-only", action="store_true", help="measure the weights as they are")
    options = parser.parse_args()
    if not options.cards_only:
        train_agents(
            {RUNS_DIRECTORY / "ship" / name: (name, {}) for name in options.names}, options.workers
        )
    for name in options.names:
        directory: Path = list_shipped_agents()[name]
        if not options.cards_only:
            shutil.copy(RUNS_DIRECTORY / "ship" / name / WEIGHTS_FILENAME, directory)
        is_format_1 = read_tensors(directory / WEIGHTS_FILENAME)[1]["format"] == 1
        format_1_plan = load_training_config(name, version=1) if is_format_1 else None
        write_text(
            directory / CARD_FILENAME,
            build_card(load_training_config(name), directory, format_1_plan),
        )

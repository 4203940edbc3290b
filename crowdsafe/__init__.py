"""Measure how safe a crowd-navigation policy is, and train safer ones."""

import os
from types import ModuleType

import lazy_loader
from wrapt import when_imported

# By default, idle OpenMP threads spin for milliseconds. If another program occupies one of the
# cores, that makes a run several times slower.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")

# __init__.pyi lists the public names. Each is imported on first use, so that `crowdsafe --help`
# loads no heavy library.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__all__.remove("list")  # A star import must not shadow the built-in `list`.


@when_imported("gymnasium")
def _register_environment(gymnasium: ModuleType) -> None:
    gymnasium.register(
        "crowdsafe/CrowdSim-v0",
        entry_point="crowdsafe.envs.crowd:CrowdEnv",
        vector_entry_point="crowdsafe.envs.crowd_vector:CrowdVectorEnv",
    )

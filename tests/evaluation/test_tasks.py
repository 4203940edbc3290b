import pytest

from crowdsafe import load_scenario
from crowdsafe.evaluation.tasks import get_task_factory


@pytest.mark.parametrize(("name", "action_size"), [("circle-5", 2), ("Pendulum-v1", 1)])
def test_task_and_vector_env_have_the_same_action_shape(name, action_size):
    factory = get_task_factory(load_scenario(name))
    spec = factory.make_task(3, 0, "test").spec
    assert (spec.batch_size, len(spec.action_low)) == (3, action_size)
    assert factory.make_vector_env(3).action_space.shape == (3, action_size)

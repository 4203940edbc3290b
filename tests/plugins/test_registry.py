import pytest
from hypothesis import given
from hypothesis import strategies as st

from crowdsafe import InputError
from crowdsafe.plugins.registry import Registry


@pytest.fixture
def registry():
    registry = Registry("metric")
    registry.register("speed", 1)
    return registry


@given(st.dictionaries(st.text(), st.integers()))
def test_registry_maps_names_to_components_in_registration_order(components):
    registry = Registry("metric")
    for name, component in components.items():
        registry.register(name, component)
    assert list(registry.items()) == list(components.items())
    assert len(registry) == len(components)


def test_duplicate_name_is_rejected_without_replacing_the_component(registry):
    with pytest.raises(InputError, match="metric named 'speed' already exists"):
        registry.register("speed", 2)
    assert registry["speed"] == 1


def test_validate_name_returns_a_registered_name(registry):
    assert registry.validate_name("speed") == "speed"


@pytest.mark.parametrize(("name", "fix"), [("sped", "Did you mean"), ("x", "Choose from:")])
def test_validate_name_suggests_a_registered_name(registry, name, fix):
    with pytest.raises(InputError, match=f"no metric '{name}'. {fix} speed"):
        registry.validate_name(name)

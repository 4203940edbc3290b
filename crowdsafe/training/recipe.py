"""The keys of a recipe, and the checks between them.

The defaults here are for crowds. `Scenario.recipe_defaults` overrides them.
"""

from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import Field

from crowdsafe.config.models import Boolean, CaseInsensitive, ConfigModel, Integer, Real
from crowdsafe.errors import format_suggestion
from crowdsafe.metrics.base import RISK_MEASURES
from crowdsafe.plugins.registry import PLUGIN_HINT
from crowdsafe.scenario.schema.scenario import Scenario
from crowdsafe.types import JsonDict

MAX_ROLLOUT_STEPS = 2**22

Positive = Annotated[Real, Field(gt=0)]
NonNegative = Annotated[Real, Field(ge=0)]
Fraction = Annotated[Real, Field(ge=0, le=1)]
Widths = Annotated[tuple[Annotated[Integer, Field(ge=1, le=4096)], ...], Field(max_length=16)]


class NetworkConfig(ConfigModel):
    """The `[network]` table: the architecture of the policy and the critic."""

    hidden: Widths = (160, 160, 96)
    """The width of each hidden layer."""
    encoder: Widths = ()
    """The width of each layer of an encoder that is applied to every person separately. Its
    outputs are max-pooled over people."""
    activation: Annotated[Literal["relu", "tanh"], CaseInsensitive] = "relu"
    """The activation function of the hidden layers: `relu` or `tanh`."""
    people: Annotated[Integer, Field(ge=1, le=64)] = 8
    """The number of nearest people that a crowd network observes."""
    module: str | None = None
    """Your torch module, as `file.py:Class`. It replaces the built-in policy network."""


class UpdateConfig(ConfigModel):
    """The `[update]` table: the hyperparameters of the policy gradient algorithms."""

    worlds: Annotated[Integer, Field(ge=1, le=65_536)] = 512
    """The number of parallel environments."""
    horizon: Annotated[Integer, Field(ge=1, le=65_536)] = 32
    """The number of steps that each environment takes between updates."""
    epochs: Annotated[Integer, Field(ge=1, le=1000)] = 2
    """The number of passes that PPO and CPPO make over each rollout to update the policy."""
    minibatch: Annotated[Integer, Field(ge=2)] = 1024
    """The maximum number of environment steps in a minibatch."""
    learning_rate: Positive = 1.5e-3
    """The policy's initial learning rate. It decays linearly to 0 over the run."""
    critic_epochs: Annotated[Integer, Field(ge=1, le=1000)] = 2
    """The number of passes over each rollout to update the critic."""
    critic_learning_rate: Positive = 1.5e-3
    """The critic's initial learning rate. It decays linearly to 0 over the run."""
    discount: Fraction = 0.99
    """The discount factor γ for each step."""
    gae_lambda: Fraction = 0.9
    """The parameter λ of generalized advantage estimation."""
    clip: Positive = 0.2
    """The clip range of PPO and CPPO. Probability ratios are clipped to 1 ± this value."""
    max_kl: Positive = 0.01
    """TRPO's limit on the mean KL divergence between the policy before and after an update."""
    entropy: NonNegative = 0.0
    """The coefficient of the entropy bonus."""
    noise: Positive | None = None
    """The initial standard deviation of the policy's actions. If unset, it is 0.5, or the value
    stored with `start_from`."""
    max_noise: Positive | None = None
    """An upper limit on that standard deviation. With `update.mirror`, it can otherwise grow until
    the robot cannot stand still."""
    mirror: Boolean = False
    """Whether to also train on the left-right reflection of each step. This doubles the cost of an
    update."""
    retries: Annotated[Integer, Field(ge=0, le=100)] = 0
    """The number of times that an episode is repeated after it ends in a collision. The logged
    rates include the repetitions."""
    precision: Annotated[Literal["auto", "float32"], CaseInsensitive] = "auto"
    """`auto` or `float32`. With `auto`, hidden layers multiply in bfloat16 if the processor
    supports it natively."""


class CppoConfig(ConfigModel):
    """The `[cppo]` table: the CVaR constraint and its Lagrange multiplier."""

    min_cvar: Real
    """The constraint β: the minimum CVaR of the training return, over the fraction `metrics.tail`
    of episodes."""
    lambda_start: NonNegative = 0.0
    """The initial value of the Lagrange multiplier λ."""
    lambda_rate: NonNegative = 0.05
    """The increase of λ in one update when the CVaR is one standard deviation of the return below
    β. It is also the largest change in one update."""
    lambda_max: NonNegative = 2.0
    """The upper limit of λ."""


class SpsaConfig(ConfigModel):
    """The `[spsa]` table: the hyperparameters of SPSA."""

    layers: Annotated[Integer, Field(ge=1)] = 1
    """The number of layers to fine-tune, counted from the output."""
    episodes: Annotated[Integer, Field(ge=1, le=1_000_000)] = 512
    """The number of episodes for each of the two perturbed policies of an iteration."""
    perturbation: Positive = 0.03
    """The constant c in the perturbation size c / (k + 1)^γ at iteration k."""
    perturbation_decay: NonNegative = 0.101
    """The exponent γ of the perturbation size."""
    gain: Positive | None = None
    """The constant a in the step size a / (k + 1 + A)^α at iteration k. If unset, it is calibrated
    from the first gradient estimates."""
    gain_decay: NonNegative = 0.602
    """The exponent α of the step size."""
    stability: NonNegative = 50.0
    """The offset A of the step size."""
    first_step: Positive = 0.002
    """The approximate change of each weight in the first steps after calibration."""
    calibration: Annotated[Integer, Field(ge=1, le=1000)] = 10
    """The number of gradient estimates that calibration averages."""


class ValidationConfig(ConfigModel):
    """The `[validation]` table: how the final weights are selected."""

    episodes: Annotated[Integer, Field(ge=1, le=1_000_000)] = 4000
    """The number of episodes in each validation. The weights with the best score are kept."""
    times: Annotated[Integer, Field(ge=1, le=10_000)] = 8
    """The number of validations, evenly spaced over the run."""


class Recipe(ConfigModel):
    """The keys of a recipe file, other than the tables that override its scenario."""

    description: str = ""
    """A one-line description, which is shown in the agent's card."""
    scenario: str = "circle-10"
    """The scenario to train on: a built-in name, a file or a Gymnasium id."""
    mix: Annotated[tuple[JsonDict, ...], Field(max_length=100)] = ()
    """Additional crowd scenarios to train on. Each `[[mix]]` entry has a `scenario` key, and
    optional tables that override that scenario."""
    algorithm: Annotated[Literal["vpg", "trpo", "ppo", "cppo", "spsa"], CaseInsensitive] = "ppo"
    """The training algorithm: `vpg`, `trpo`, `ppo`, `cppo` or `spsa`."""
    objective: Annotated[str, CaseInsensitive] = "mean"
    """The risk measure of the return to maximize: `mean`, `cvar`, `cpt` or one from a plug-in. The
    parameters of `cvar` and `cpt` are in the scenario's `[metrics]`."""
    steps: Annotated[Integer, Field(ge=1, le=10**12)] = 3_000_000
    """The number of environment steps to train for, summed over all environments."""
    seed: Annotated[Integer, Field(ge=0, le=2**62)] = 0
    """The seed of the initial weights, the exploration noise and the training episodes."""
    start_from: str | None = None
    """A shipped agent or an agent directory that supplies the initial weights. SPSA requires it."""
    reward_function: str | None = None
    """Your reward function, as `file.py:name`. It replaces the reward in training only."""
    network: NetworkConfig = Field(default_factory=NetworkConfig)
    update: UpdateConfig = Field(default_factory=UpdateConfig)
    cppo: CppoConfig | None = None
    spsa: SpsaConfig = Field(default_factory=SpsaConfig)
    validation: ValidationConfig = Field(default_factory=ValidationConfig)


_UNUSED_KEYS_BY_ALGORITHM = {
    "vpg": ["cppo", "spsa", "update.clip", "update.epochs", "update.max_kl"],
    "trpo": ["cppo", "spsa", "update.clip", "update.epochs", "update.learning_rate"],
    "ppo": ["cppo", "spsa", "update.max_kl"],
    "cppo": ["spsa", "update.max_kl"],
    "spsa": ["cppo", "update", "mix"],
}


def find_unused_keys(recipe: Recipe, scenario: Scenario) -> dict[str, tuple[str, str]]:
    """Return the dotted keys and tables that have no effect in `recipe` on `scenario`.

    Each maps to the key that disables it, and to a phrase that completes "has no effect".
    """
    cause = "algorithm", f"with algorithm {recipe.algorithm}"
    unused = dict.fromkeys(_UNUSED_KEYS_BY_ALGORITHM[recipe.algorithm], cause)
    if recipe.start_from:
        keys = ["network.hidden", "network.encoder", "network.activation", "network.people"]
        unused |= dict.fromkeys(
            keys, ("start_from", "with start_from, which sets the architecture")
        )
    cause = "scenario", f"on {scenario.name}, which has no crowd"
    unused |= dict.fromkeys(scenario.unsupported_recipe_keys, cause)
    if recipe.network.module:
        keys = ["network.encoder", "update.mirror"]
        unused |= dict.fromkeys(keys, ("network.module", "with network.module"))
    if recipe.spsa.gain:
        keys = ["spsa.first_step", "spsa.calibration"]
        unused |= dict.fromkeys(keys, ("spsa.gain", "when spsa.gain is set"))
    return unused


def find_invalid_keys(recipe: Recipe, scenario: Scenario) -> Iterator[tuple[str, str]]:
    """Yield the key and error message of each value that is invalid in `recipe` on `scenario`."""
    objective, update, module = recipe.objective, recipe.update, recipe.network.module
    # This is not a field constraint, because a risk measure can be registered after import.
    if objective not in RISK_MEASURES:
        suggestion = format_suggestion(objective, RISK_MEASURES)
        yield "objective", f"{objective!r} is not a risk measure. {suggestion} {PLUGIN_HINT}"
    if module and scenario.disturb.attack:
        yield "network.module", "disturb.attack needs the built-in network. Remove one of them."
    if recipe.algorithm == "cppo" and objective != "mean":
        yield "objective", f"is {objective}, but CPPO maximizes the mean. Use algorithm ppo."
    if recipe.algorithm == "spsa":
        if not recipe.start_from:
            yield "start_from", 'SPSA fine-tunes a trained agent. Name one, such as "ppo".'
        if recipe.reward_function:
            yield "reward_function", "SPSA does not support it. Use the keys of [reward] instead."
        if module:
            yield "network.module", "SPSA needs the built-in network. Use algorithm ppo."
    if update.retries and (recipe.algorithm == "cppo" or objective != "mean"):
        yield "update.retries", f"{update.retries} would bias the tail of the returns. Set it to 0."
    if recipe.mix and module:
        yield "mix", "needs the built-in network. Remove network.module."
    if update.worlds < (count := len(recipe.mix) + 1):
        yield "update.worlds", f"{update.worlds} is too few for {count} scenarios. Increase it."
    if (steps := update.worlds * update.horizon) > MAX_ROLLOUT_STEPS:
        yield "update.horizon", f"worlds × horizon is {steps:,}. Lower it to {MAX_ROLLOUT_STEPS:,}."

from dataclasses import replace

import pytest

import crowdsafe
from crowdsafe.assess.comparison import Comparison
from crowdsafe.report.clips import render_worst_clips
from crowdsafe.report.summary import build_full_summary


@pytest.fixture(scope="module")
def original():
    return crowdsafe.evaluate("circle-5", "orca", "ppo", episodes=20).grid.first


@pytest.fixture(scope="module")
def without_policies(original):
    records = [[replace(run, policy_run=None) for run in score.runs] for score in original.scores]
    return Comparison(original.scenario, original.seed, records)


def test_summary_needs_no_loaded_policy(original, without_policies):
    assert build_full_summary(without_policies) == build_full_summary(original)


def test_clips_are_omitted_without_a_loaded_policy(without_policies):
    assert list(render_worst_clips(without_policies)) == []

"""Certification verdicts as text, as JSON and as JUnit XML."""

import textwrap
from collections.abc import Sequence
from itertools import groupby
from xml.etree import ElementTree

from crowdsafe.assess.certification import verdicts
from crowdsafe.assess.certification.verdicts import (
    FAIL,
    INCONCLUSIVE,
    PASS,
    PointVerdict,
    SequentialTester,
)
from crowdsafe.assess.sweep import SweepGrid
from crowdsafe.errors import escape_control_characters
from crowdsafe.report.formatting import format_count, format_settings, format_subject
from crowdsafe.types import JsonDict

_VERBS = {PASS: "passes", FAIL: "fails", INCONCLUSIVE: "is inconclusive"}
_JUNIT_COUNTERS = {"failures": "failure", "errors": "error", "skipped": "skipped"}


class Certificate:
    """The verdict on one agent, over all requirements and all points.

    Args:
        grid: The results of the episodes that the tests used.
        testers: The finished tester, or its stored verdict, at each point of `grid`.
        alpha: The maximum probability of any wrong verdict.
    """

    scope = (
        "The verdict applies only to this simulated crowd and robot, not to real people. It "
        "assumes that the agent was not tuned on these episodes, and that this is the only "
        "attempt: trying seeds until one passes invalidates it."
    )

    def __init__(
        self, grid: SweepGrid, testers: Sequence[SequentialTester | PointVerdict], alpha: float
    ) -> None:
        self.grid, self.alpha = grid, alpha
        self.testers = [t if isinstance(t, PointVerdict) else t.build_verdict() for t in testers]
        self.verdict = verdicts.combine_verdicts(tester.verdict for tester in testers)
        labels = [format_settings(point.settings) or format_subject(grid) for point in grid.points]
        self.labeled_testers = list(zip(labels, self.testers, strict=True))

    @property
    def headline(self) -> str:
        """The verdict, the agent, any baseline and the scenario, on one line."""
        agent, *baseline = self.grid.agent_names
        against = f", against {baseline[0]}," if baseline else ""
        return f"{self.verdict.upper()}: {agent}{against} on {format_subject(self.grid)}"

    @property
    def guarantee(self) -> str:
        """A sentence that states the error probability."""
        points = f" and all {len(self.testers)} points" if len(self.testers) > 1 else ""
        return (
            f"The probability of any wrong verdict, over all the requirements{points}, is at most "
            f"{self.alpha * 100:.3g}%."
        )

    @property
    def envelope(self) -> str:
        """A sentence with the verdicts along the varied key, if there is one and it is numeric."""
        keys, points = self.grid.keys, self.grid.points
        if len(keys) != 1 or not all(type(p.settings[keys[0]]) in (int, float) for p in points):
            return ""
        pairs = zip(points, self.testers, strict=True)
        verdict_at = {point.settings[keys[0]]: tester.verdict for point, tester in pairs}
        clauses = []
        for verdict, group in groupby(sorted(verdict_at), key=verdict_at.__getitem__):
            first, *rest = group
            extent = f"from {first} to {rest[-1]}" if rest else f"at {first}"
            clauses.append(f"{_VERBS[verdict]} {extent}")
        return f"Over the tested values of {keys[0]}, the agent {', '.join(clauses)}."

    @staticmethod
    def describe_evidence(tester: PointVerdict) -> str:
        """Return the episode count of `tester` as text and, if inconclusive, what it needs."""
        text = f"after {format_count(tester.episodes, 'episode')}"
        if tester.independent_episodes < tester.episodes:
            text += f", of which {tester.independent_episodes:,} count as independent"
        if tester.verdict != INCONCLUSIVE:
            return text
        if tester.stop_reason:
            return f"{text}. {tester.stop_reason}"
        if remaining := tester.more_episodes_needed:
            return f"{text}. A verdict needs about {remaining:,} more: raise --max-episodes."
        return f"{text}. There is too little evidence to estimate how many more a verdict needs."

    @staticmethod
    def format_observed(test: verdicts.RequirementVerdict) -> str:
        """Return the value that `test` observed, with its quantity if that was restated."""
        value = test.observed
        if value is None:
            return "undefined in every episode"
        if test.is_relative:
            return f"{value:+.4g} from the baseline"
        is_as_written = test.requirement.lower().startswith((test.quantity, "share"))
        return f"{value:.4g}" if is_as_written else f"{test.quantity} = {value:.4g}"

    def format_text(self) -> str:
        """Return the certificate as plain text, 80 columns wide."""
        lines = [self.headline, self.envelope]
        for label, tester in self.labeled_testers:
            lines += [" ", f"{label}: {tester.verdict} {self.describe_evidence(tester)}"]
            width = max(len(test.requirement) for test in tester.tests)
            for test in tester.tests:
                observed = f"observed: {self.format_observed(test)}"
                lines.append(f"  {test.requirement:{width}}  {test.verdict:12}  {observed}")
        lines += [" ", f"{self.guarantee} {self.scope}"]
        lines = list(map(escape_control_characters, lines))
        return "\n".join(textwrap.fill(line, 80, break_on_hyphens=False) for line in lines if line)

    def build_summary(self, comparisons: Sequence[JsonDict]) -> JsonDict:
        """Return the JSON summary, given in `comparisons` the summary of each point's scores."""
        points = [c | t.build_summary() for c, t in zip(comparisons, self.testers, strict=True)]
        for point, tester in zip(points, self.testers, strict=True):
            if "metadata" in point:  # Only summary.json has it.
                point["metadata"]["stop_reason"] = tester.stop_reason
        common = {"verdict": self.verdict, "error_rate": round(self.alpha, 12), "scope": self.scope}
        if not self.grid.keys:
            return points[0] | common
        pairs = zip(points, self.grid.points, strict=True)
        return {
            **{key: points[0][key] for key in ("format", "seed") if key in points[0]},
            **common,
            "scenario": self.grid.name,
            "episodes": sum(tester.episodes for tester in self.testers),
            "envelope": self.envelope or None,
            "points": [summary | self.grid.describe_point(point) for summary, point in pairs],
        }

    def format_junit(self) -> bytes:
        """Return JUnit XML in UTF-8, with a suite per point and a test case per requirement.

        An inconclusive requirement is an error, so that CI does not count it as a pass. It is
        skipped instead if another requirement failed, because that stops the run.
        """
        root = ElementTree.Element("testsuites")
        for label, tester in self.labeled_testers:
            undecided_tag = "skipped" if tester.verdict == FAIL else "error"
            tags = [
                {FAIL: "failure", INCONCLUSIVE: undecided_tag}.get(t.verdict) for t in tester.tests
            ]
            counts = {name: tags.count(tag) for name, tag in _JUNIT_COUNTERS.items()}
            suite = _add_element(root, "testsuite", name=label, tests=len(tags), **counts)
            classname, evidence = (
                f"{self.grid.agent_names[0]}: {label}",
                self.describe_evidence(tester),
            )
            for test, tag in zip(tester.tests, tags, strict=True):
                case = _add_element(suite, "testcase", classname=classname, name=test.requirement)
                if tag:
                    message = f"{test.verdict}: observed {self.format_observed(test)}, {evidence}"
                    _add_element(case, tag, message=message)
        ElementTree.indent(root)
        return ElementTree.tostring(root, "utf-8", xml_declaration=True)


def _add_element(parent: ElementTree.Element, tag: str, **fields: object) -> ElementTree.Element:
    attributes = {name: escape_control_characters(str(value)) for name, value in fields.items()}
    return ElementTree.SubElement(parent, tag, attributes)

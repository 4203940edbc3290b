"""The `cost` column of Gymnasium tasks, which exists only if a task reports a cost.

A task may report one on few steps, so that is known only when every episode has run.
"""

from dataclasses import replace

import numpy as np
from numpy.lib.recfunctions import repack_fields

from crowdsafe.assess.run_record import RunRecord
from crowdsafe.evaluation.runner import PolicyRun, RunsByScenario
from crowdsafe.evaluation.tasks import get_task_id


def build_run_records(runs: RunsByScenario) -> list[list[list[RunRecord]]]:
    """Return the record of each of `runs`, by scenario, agent and training seed.

    A task's `cost` is NaN in an episode that reported none. It becomes 0 if any run of that task
    reported one, and the column is removed if no run of any task did.
    """
    all_runs = [run for point in runs for agent in point for run in agent]
    tasks_with_cost = {
        task_id
        for run in all_runs
        if (task_id := get_task_id(run.chunk.scenario)) and not np.isnan(run.results["cost"]).all()
    }

    def build_record(run: PolicyRun) -> RunRecord:
        rows, task_id = run.results, get_task_id(run.chunk.scenario)
        if task_id in tasks_with_cost:
            rows = rows.copy()
            rows["cost"][np.isnan(rows["cost"])] = 0
        elif task_id and not tasks_with_cost:
            rows = repack_fields(rows[[name for name in rows.dtype.names or () if name != "cost"]])
        return replace(RunRecord.from_run(run), results=rows)

    return [[list(map(build_record, agent)) for agent in point] for point in runs]

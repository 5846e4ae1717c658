"""Make the CPU's launcher choose a schedule that the small inputs of a test would not get."""

import numpy as np

from semiparse.backends import launch, launcher, staged, tasks
from semiparse.codegen.schedule import Variant


def force_checkpoints(monkeypatch):
    always_launch(monkeypatch)

    def fitted(self, spec, problem):
        assert self._lookback, "these rules look too far back for checkpoints"
        return spec if spec.output == "chart" else spec._replace(variant=Variant.CHECKPOINTED)

    monkeypatch.setattr("semiparse.backends.launcher.Launcher._fitted", fitted)


def always_launch(monkeypatch):
    """Neither repeat a launch that an earlier test has prepared, nor leave one for a later test."""
    monkeypatch.setattr(launcher.Launcher, "repeat", lambda *given: None)
    monkeypatch.setattr(launcher, "_outputs_if_repeatable", lambda *given: {})


def record_groups(monkeypatch):
    """It returns a list that gains the number of sentences in groups, whenever that is decided."""
    counts, divide = [], tasks.Grouping.__call__

    def recording(self, lengths):
        divided = divide(self, lengths)
        counts.append(len(divided[0]) if divided else 0)
        return divided

    monkeypatch.setattr(tasks.Grouping, "__call__", recording)
    return counts


def force_groups(monkeypatch):
    always_launch(monkeypatch)
    monkeypatch.setattr(tasks, "has_few_labels", lambda *given: True)
    monkeypatch.setattr(tasks, "_costs", lambda *given: np.array([[10**6] * 99, [1] * 99]))
    monkeypatch.setattr(launcher, "grouping_for", tasks.grouping_for.__wrapped__)
    return record_groups(monkeypatch)


def force_teams(monkeypatch, size):
    """It returns a list that gains an element at each launch of a team."""
    always_launch(monkeypatch)
    launches, run_as_team = [], launch.run_as_team
    monkeypatch.setattr("semiparse.backends.launcher.team_size", lambda *given: size)
    monkeypatch.setattr(launch, "run_as_team", lambda *given: launches.append(run_as_team(*given)))
    return launches


def force_stages(monkeypatch):
    """Stage every product. For each attempt it lists the dtype, or None if that was inaccurate."""
    attempts, inside = [], staged._Stages.inside

    def recording(self, scores):
        total = inside(self, scores)
        attempts.append(None if total is None else str(self._dtype))
        return total

    monkeypatch.setattr(staged._Stages, "inside", recording)
    monkeypatch.setattr(staged, "_terms_for_one", staged._terms_for_one.__wrapped__)
    for name, value in {"_LEAST_TERMS": 0, "_LEAST_LABELS": 1, "_BATCHED_ROWS": 8}.items():
        monkeypatch.setattr(staged, name, value)
    return attempts

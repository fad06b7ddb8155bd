"""A benchmark that reaches into the packages still runs."""

from benchmarks.simulators import step_times_s


def test_every_schedulers_step_is_timed():
    assert list(step_times_s(6, least_s=1e-3)) == ["fixed", "solver", "ppo", "sddqn"]

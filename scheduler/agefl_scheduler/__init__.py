"""Selectors and schedulers: baselines, the solver, PPO and SDDQN."""

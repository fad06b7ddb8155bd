"""The wireless simulators. Importing this package registers their Gymnasium environments."""

import gymnasium

EPISODE_ROUNDS = 64
EPISODE_SLOTS = 50

gymnasium.register(
    "agefl/Rounds-v0",
    entry_point="agefl_sim.rounds.env:RoundsEnv",
    vector_entry_point="agefl_sim.rounds.env:RoundsVectorEnv",
    max_episode_steps=EPISODE_ROUNDS,
)
gymnasium.register(
    "agefl/Slots-v0",
    entry_point="agefl_sim.slots.env:SlotsEnv",
    vector_entry_point="agefl_sim.slots.env:SlotsVectorEnv",
    max_episode_steps=EPISODE_SLOTS,
)

"""The wireless simulators. Importing this package registers their Gymnasium environments."""

import gymnasium

gymnasium.register(
    "agefl/Rounds-v0",
    entry_point="agefl_sim.rounds.env:RoundsEnv",
    vector_entry_point="agefl_sim.rounds.env:RoundsVectorEnv",
)
gymnasium.register(
    "agefl/Slots-v0",
    entry_point="agefl_sim.slots.env:SlotsEnv",
    vector_entry_point="agefl_sim.slots.env:SlotsVectorEnv",
)

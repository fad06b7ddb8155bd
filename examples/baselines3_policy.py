"""A policy from Stable-Baselines3, trained on agefl's environment and used as a scheduler."""

import gymnasium
from stable_baselines3 import PPO

import agefl

if __name__ == "__main__":
    env = gymnasium.make("agefl/Rounds-v0")
    learner = PPO("MlpPolicy", env, n_steps=256, gamma=0.8, seed=0).learn(512)  # a brief training
    scheduler = agefl.PolicyScheduler(lambda seen: learner.predict(seen, deterministic=True)[0])
    results = agefl.run(scheduler=scheduler, timing_only=True, overrides={"rounds": 200})
    print("cost", results.summary["cost"])

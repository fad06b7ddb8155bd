"""The tests that need a GPU, and then agefl beside pfl on that card.

Usage: gpu.py [REPEATS] [WORDS THAT A CASE'S NAME MUST HOLD]

pfl's data is on the card before it starts. See peers.py for the method.
"""

import subprocess
import sys
from pathlib import Path

import torch
from peers import PEERS, compare_all

PFL = {"pfl": PEERS["pfl"]}
CASES = {  # model, devices, rounds, rounds between tests, sides
    "CNN, 100 devices": ("cnn", 100, 20, 4, PFL),
    "MLP, 100 devices": ("mlp", 100, 20, 4, PFL),
    "ResNet-8, 100 devices": ("resnet8", 100, 20, 4, PFL),
    "ResNet-18, 20 devices": ("resnet18", 20, 20, 4, PFL),
}

if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("torch finds no CUDA device on this machine")
    print(torch.cuda.get_device_name(), "with torch", torch.__version__, flush=True)
    tests = Path(__file__).parents[1] / "tests" / "gpu"
    subprocess.run([sys.executable, "-m", "pytest", "-q", "-s", tests], check=True)
    compare_all(CASES, "cuda", "batched")

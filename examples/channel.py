"""A measured channel: here a made-up one, with a tunnel from 20 s to 30 s."""

import tempfile
from pathlib import Path

import agefl

TRACE = """time,uplink
0,25
20,0
30,12
60,25
"""

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "tunnel.csv")).write_text(TRACE)
        traces = {"files": [file], "time_s": "time", "rate_mbps": "uplink"}
        results = agefl.run(timing_only=True, overrides={"traces": traces})
    print("fates", results.summary["fates"])

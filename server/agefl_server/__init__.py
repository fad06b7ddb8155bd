"""The server: the round loop, its clocks and backends, and the age-aware model cache."""

"""The engines whose clients are in other processes: Ray and a SuperLink."""

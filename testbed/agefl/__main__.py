"""`python -m agefl`."""

from agefl.cli import main

main()

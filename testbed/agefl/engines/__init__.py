"""Playing a scenario: in this process, on Ray, or on a SuperLink."""

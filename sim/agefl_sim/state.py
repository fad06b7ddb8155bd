"""How agefl's own objects say which of their attributes a checkpoint must hold."""

from typing import Any, ClassVar


class Stateful:
    """A class that names in `STATE` the attributes that change as a run goes.

    Its other attributes follow from the scenario, so a resumed run builds them again.
    """

    STATE: ClassVar[tuple[str, ...]]

    def state_dict(self) -> dict[str, Any]:
        """The changing attributes, by name."""
        return {name: getattr(self, name) for name in self.STATE}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Take up the attributes that `state_dict` gave."""
        for name in self.STATE:
            setattr(self, name, state[name])

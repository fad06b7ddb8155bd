"""agefl: a testbed for age-aware federated learning over wireless networks.

Each command of the CLI is a function here: `run`, `train`, `compare`, `reproduce`, `report` and
`init`. The other names serve plug-ins. `__init__.pyi` lists them all, and each loads on first use,
so that the CLI starts at once.
"""

import lazy_loader

import agefl_sim  # noqa: F401  (registers the Gymnasium environments)

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

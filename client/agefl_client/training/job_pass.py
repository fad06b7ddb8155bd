"""A model's forward pass and loss, as a function of one job's tensors."""

from torch import Tensor, nn
from torch.func import functional_call

from agefl_client.models.runner import Runner
from agefl_client.models.scores import scores_in
from agefl_client.models.tensors import tensors_by_name
from agefl_client.training.objectives import Loss
from agefl_sim.errors import RunError


class JobPass:
    """Runs this thread's model in training mode, with the given tensors in place of its own."""

    def __init__(self, runner: Runner, loss_of: Loss) -> None:
        self.runner, self.loss_of = runner, loss_of
        self.model = runner.own_copy().train()
        self.model.zero_grad()
        self.names_by_slot = _names_by_slot(self.model)

    def __call__(
        self, parameters: list[Tensor], buffers: list[Tensor], inputs: Tensor, labels: Tensor
    ) -> tuple[Tensor, list[Tensor]]:
        """The job's loss, and its buffers, to which the model may have assigned new tensors."""
        names = self.runner.tensors
        own = dict(zip([*names.trained, *names.buffers], [*parameters, *buffers], strict=True))
        slots = {slot: own[name] for slot, name in self.names_by_slot.items() if name in own}
        outputs = functional_call(self.model, slots, (inputs,), tie_weights=False)
        loss = self.loss_of(scores_in(outputs, self.runner.classes), labels)
        return loss, [slots[name] for name in names.buffers]

    def require_no_stray_gradient(self) -> None:
        """After a backward pass, refuse a model whose own parameters took part in it."""
        if any(parameter.grad is not None for parameter in self.model.parameters()):
            raise RunError("it uses a parameter through a reference of its own, as in a list")


def _names_by_slot(model: nn.Module) -> dict[str, str]:
    """For each attribute that holds a tensor, the one name under which that tensor travels.

    torch's own tying of weights swaps a module that has two names twice, and leaves ours in it.
    """
    names = {id(tensor): name for name, tensor in tensors_by_name(model).items()}
    return {
        slot: names[id(tensor)]
        for prefix, module in model.named_modules()
        for members in (module.named_parameters, module.named_buffers)
        for slot, tensor in members(prefix, recurse=False, remove_duplicate=False)
        if id(tensor) in names
    }

"""Under torchrun: a sharded model gets the gradients of one process that sees every rank's rows."""

import copy
import itertools

import torch
from targets import finish_rank
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import torch_multinomial as tm


class Model(torch.nn.Module):
    def __init__(self, is_tied):
        super().__init__()
        self.embedding, self.body = torch.nn.Embedding(301, 8), torch.nn.Linear(8, 8)
        self.head = torch.nn.Linear(8, 301)
        if is_tied:
            self.head.weight = self.embedding.weight

    def forward(self, tokens, kept, scores_inside):
        hidden = self.body(self.embedding(tokens)).tanh()
        return self.loss(hidden, tokens, kept) if scores_inside else hidden

    def loss(self, hidden, tokens, kept):
        logprobs, entropy = tm.linear_log_prob_and_entropy(
            hidden, self.head.weight, tokens, bias=self.head.bias, kept=kept, chunk_size=4
        )
        return (logprobs + entropy).mean()


torch.distributed.init_process_group("gloo")
mesh, rank = init_device_mesh("cpu", (2,)), torch.distributed.get_rank()
for layout, is_inside, is_sparse in itertools.product(
    ["tied", "in the root", "its own unit", "resharded"], [True, False], [True, False]
):
    torch.manual_seed(0)
    alone, tokens = Model(layout == "tied"), torch.randint(290, (2, 6))
    kept = tokens[..., None] + torch.arange(5)
    model = copy.deepcopy(alone)
    alone(tokens, kept if is_sparse else None, True).backward()

    fully_shard(model.body, mesh=mesh)
    if layout == "its own unit":
        fully_shard(model.head, mesh=mesh)
    fully_shard(model, mesh=mesh, reshard_after_forward=layout == "resharded")
    own = tokens[rank], kept[rank] if is_sparse else None
    result = model(*own, is_inside)
    (result if is_inside else model.loss(result, *own)).backward()
    for (name, sharded), whole in zip(model.named_parameters(), alone.parameters(), strict=True):
        torch.testing.assert_close(
            sharded.grad.full_tensor(), whole.grad, msg=f"{layout}, {is_inside}, {name}"
        )
finish_rank()

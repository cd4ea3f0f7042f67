"""For torchrun: ranks that share one GPU over gloo. Rank 1 indexes out of range in its fourth step."""

import torch
from torch import distributed

distributed.init_process_group("gloo")
table = torch.nn.Embedding(100, 64).cuda()
for step in range(5):
    last_token = 100 if (distributed.get_rank(), step) == (1, 3) else 99
    rows = table(torch.tensor([*range(63), last_token], device="cuda"))  # looks up
    distributed.all_reduce(rows.detach().cpu())

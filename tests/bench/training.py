"""The benchmark's PyTorch steps. Answers each "WORKLOAD PAUSED" line with the seconds for one step."""

import ctypes
import functools
import sys
import time
from collections.abc import Callable

import torch

# Width, batch, tokens and element type.
SIZES = {"launch-bound": (512, 8, 128, torch.float32), "gpu-bound": (1024, 32, 1024, torch.bfloat16)}


def make_generation() -> Callable[[], None]:
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(hidden_size=512, intermediate_size=1408, num_hidden_layers=6, num_attention_heads=8)
    model = LlamaForCausalLM(config).to("cuda", torch.bfloat16).eval()
    prompt = torch.randint(config.vocab_size, (1, 32), device="cuda")
    return lambda: model.generate(prompt, min_new_tokens=8, max_new_tokens=8, do_sample=False, pad_token_id=0)


@functools.cache
def make_step(workload: str) -> Callable[[], None]:
    if workload == "generate":
        return make_generation()
    width, batch, tokens, dtype = SIZES[workload]
    layer = torch.nn.TransformerEncoderLayer(width, 8, 4 * width, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, 6).to("cuda", dtype)
    optimiser = torch.optim.AdamW(model.parameters())
    inputs = torch.randn(batch, tokens, width, device="cuda", dtype=dtype)

    def step() -> None:
        optimiser.zero_grad()
        model(inputs).square().mean().backward()
        optimiser.step()

    return step


def fault() -> None:
    """For blame.py: an index out of range, in the middle of the third step's launches."""
    values = torch.ones(64, device="cuda")
    for index in [torch.full((8,), value, device="cuda") for value in (0, 1, 1000)]:
        for turn in range(200):
            values = torch.tanh(values + 1)
            if turn == 150:
                values.gather(0, index)
        torch.cuda.synchronize()


def main() -> None:
    torch.set_float32_matmul_precision("high")
    pause = getattr(ctypes.CDLL(None), "gpushim_pause_v1", lambda change: None)
    for _ in range(3):
        make_step("launch-bound")()
    print("ready", flush=True)
    for line in sys.stdin:
        workload, paused = line.split()
        step, count = make_step(workload), 2 if workload == "launch-bound" else 1
        if int(paused):
            pause(1)
        began = time.perf_counter()
        for _ in range(count):
            step()
        torch.cuda.synchronize()
        taken = time.perf_counter() - began
        if int(paused):
            pause(-1)
        print(taken / count, flush=True)


if __name__ == "__main__":
    fault() if sys.argv[1:] == ["fault"] else main()

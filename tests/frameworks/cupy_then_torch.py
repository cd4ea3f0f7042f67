"""Starts CUDA before PyTorch is imported, so that gpushim has attached CUPTI by then."""

import runpy
from pathlib import Path

import cupy

assert cupy.arange(100).sum().item() == 4950
runpy.run_path(str(Path(__file__).with_name("torch_healthy.py")))

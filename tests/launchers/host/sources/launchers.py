import functools
from pathlib import Path

import torch


def by_module(module, x, w):
    return module.scale(x, w)


def by_operator(x, w):
    return torch.ops.demo.scale(x, w)


@functools.cache
def ones(n):
    return torch.ones(n, device="cuda")


def with_torch_around_it(module, x, w, y, n):
    assert x.is_cuda and torch.cuda.is_available() and torch.cuda.get_device_capability(x.device) >= (7, 0)
    assert torch.cuda.get_device_properties(0).multi_processor_count > 1
    with torch.cuda.device(x.device), torch.cuda.stream(torch.cuda.current_stream()):
        factor = torch.tensor([1.0], device=x.device) * w.to(torch.float64).float()
        for part, out in zip(x.t().contiguous().t().split(60_000), y.split(60_000), strict=True):
            out.copy_(module.scale(module.scale(part.contiguous(), ones(n)), factor))


def mixes_devices(module, x, w, n):
    return module.scale(x, w * torch.ones(n))


def reads_past_a_tensor(module, x, w):
    return module.scale(x, w[:-1].clone())


def loads_inline(x, w, threads):
    build(threads)
    return torch.ops.stable_demo.scale(x, w)


@functools.cache
def build(threads):
    from torch.utils.cpp_extension import load_inline

    here = Path(__file__).parent
    text = (here / "stable.cu").read_text().replace('#include "scale.cu"', (here / "scale.cu").read_text())
    load_inline(
        "inline", "", text.replace(", 4, 0,", f", {threads}, 0,"), is_python_module=False, no_implicit_headers=True
    )


def loads_inline_too(x, w, threads):
    return loads_inline(x, w, threads)

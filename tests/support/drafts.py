"""Reads drafts, and runs CUDA ones on a CPU."""

import re
from dataclasses import replace
from pathlib import Path

import warpsmith.generated

LOOPS, CUDA = (Path(__file__).with_name(f"{name}_on_cpu.h").read_text() for name in ("library", "cuda"))
HEADERS = Path(warpsmith.generated.__file__).with_name("include") / "warpsmith"
PORTABLE = "".join(
    (HEADERS / f"{name}.cuh").read_text() for name in ("direct_windows", "direct_convolution", "draft_decode")
)
LIBRARY = LOOPS + CUDA + re.sub(r"(#include <warpsmith|#pragma|.*CUDAGuard).*\n", "", PORTABLE)
CALL = re.compile(r"^  (?:return|const Tensors \w+ =) (?:shaped\()?(?:\w+::)?(\w+)(<[^(]*>)?\(", re.MULTILINE)


def calls(draft):
    """The header's function behind each of a draft's own. A `+` marks one that writes the next operand."""
    return [name + "+" * ("Operand" in settings) for name, settings in CALL.findall(draft.source)]


def on_a_cpu(draft):
    """A CUDA draft as a candidate for a CPU, with plain loops in place of what needs a GPU."""
    source = re.sub(r"(#include <warpsmith/.*\n)+", lambda _: LIBRARY, draft.source)
    for old, new in {
        "DRAFT_DECLARATIONS,\n    cuda_sources=DRAFT_KERNELS": "[DRAFT_DECLARATIONS, DRAFT_KERNELS]",
        "extra_cuda_cflags=DRAFT_FLAGS": 'extra_cflags=["-O1", "-fopenmp"]',
        'extra_ldflags=["-lcublas"],': "",
        "torch.cuda.get_device_capability()": "None",
    }.items():
        source = source.replace(old, new)
    return replace(draft.candidate, source=source)

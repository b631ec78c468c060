"""Times the tools over MCP, on a GPU: the verdict on a changed kernel, and a sweep beside as many verdicts.

python benchmarks/tools.py
"""

import asyncio
import os
import secrets
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from mcp import Client, StdioServerParameters
from reporting import require_gpu

PROBLEM = "linear_group_norm_leaky_relu"
BLOCKS = [32 * warps for warps in range(1, 25)]
MOST_SECONDS, MOST_SHARE = 4.0, 0.25


def kernel(block: int, tuned: bool = False) -> str:
    """Returns the typical candidate with that many threads in a block. No cache has seen it."""
    source = Path(__file__).with_name("typical_candidate.py").read_text(encoding="utf-8")
    source = source.replace("(count + 255) / 256, 256", "(count + BLOCK - 1) / BLOCK, BLOCK")
    source = source.replace('["finish"])', '["finish"], extra_cuda_cflags=[f"-DBLOCK={BLOCK}"])')
    source = source.replace("#include", f"// {secrets.token_hex(8)}\n#include", 1)
    return f"TUNE = {{'BLOCK': {BLOCKS}}}\n" * tuned + f"BLOCK = {block}\n{source}"


async def seconds_for(client: Client, tool: str, source: str) -> float:
    start = time.monotonic()
    answer = str(await client.call_tool(tool, {"source": source}))
    if "passed every required trial at full precision." not in answer:
        raise SystemExit(answer)
    if tool == "tune" and f"{len(BLOCKS)} of {len(BLOCKS)} variants passed" not in answer:
        raise SystemExit(answer)
    return time.monotonic() - start


async def main() -> None:
    require_gpu()
    with tempfile.TemporaryDirectory() as home:
        arguments = ["-m", "warpsmith", "mcp", PROBLEM, "--device", "cuda:0", "--home", home]
        server = StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ))
        async with Client(server) as client:
            cold = await seconds_for(client, "evaluate", kernel(256))
            print(f"first verdict, with the problem cold: {cold:.1f} s")
            sweep = await seconds_for(client, "tune", kernel(256, tuned=True))
            print(f"a sweep of {len(BLOCKS)} variants, with the winner's verdict: {sweep:.1f} s", flush=True)
            verdicts = [await seconds_for(client, "evaluate", kernel(block)) for block in BLOCKS]
    each, share = median(verdicts), sweep / sum(verdicts)
    print(f"a changed kernel's verdict: {each:.2f} s (at most {max(verdicts):.2f}; target {MOST_SECONDS})")
    print(f"the sweep over {len(BLOCKS)} verdicts: {share:.2f} (target {MOST_SHARE})")
    raise SystemExit(each > MOST_SECONDS or share > MOST_SHARE)


if __name__ == "__main__":
    asyncio.run(main())

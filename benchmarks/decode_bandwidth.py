"""The share of a device copy's bandwidth that the experts' decode kernels reach, routing plan included.

    python benchmarks/decode_bandwidth.py [CHECKOUT]

Given another checkout of Kernelgate, it times that one's kernels in the same run. It needs a GPU, but not PyTorch.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import yaml
from figures import PEER_CONTRACT, ROOT
from kernel_speed import MODELS, PEER, run_bench

FORMATS = ("nvfp4", "fp8", "bf16")
MOST_TOKENS = 16


def decode_contract(other: Path | None) -> tuple[dict[str, Any], list[str]]:
    """The contract of the comparison with PyTorch, without its prompts' shapes, and the kernels to time."""
    text = PEER_CONTRACT.read_text().replace("../..", str(ROOT)).replace("peer.py", f"{PEER_CONTRACT.parent}/peer.py")
    contract = yaml.safe_load(text)
    kernels = contract["sets"]["experts"]["kernels"]
    kernels[PEER]["served"] = [shape for shape in kernels[PEER]["served"] if shape["rows"] <= MOST_TOKENS]
    arms = []
    for name in FORMATS:
        arms.append(f"{name}-decode")
        if other:
            arms.append(f"{name}-decode-other")
            files = {"source": f"{other}/kernels/{name}_experts.cu", "launch": f"{other}/kernels/experts.py:{name}"}
            kernels[arms[-1]] = {"like": f"{name}-decode", **files}
    return contract, arms


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkout", nargs="?", type=lambda text: Path(text).resolve())
    contract, arms = decode_contract(parser.parse_args().checkout)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "contract.yaml")
        path.write_text(yaml.safe_dump(contract, sort_keys=False))
        shapes = run_bench(path, arms[0], arms[1:])
    print("| kernel | tokens | model | µs | of copy | copy, GB/s |\n| --- | --- | --- | --- | --- | --- |")
    for shape in shapes:
        case = f"{shape['dims']['rows']} | {MODELS[shape['dims']['n']]}"
        for arm in shape["arms"]:
            measured = f"{arm['median_us']:.1f} | {arm['share_of_copy']:.1%} | {shape['copy_gb_per_s']:,.0f}"
            print(f"| {arm['name']} | {case} | {measured} |")


if __name__ == "__main__":
    main()

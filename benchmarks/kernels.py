"""Checks the kernels of public libraries: python benchmarks/kernels.py [NAME...]

It needs `pip install --no-deps liger-kernel==0.8.7 fla-core==0.6.2 einops`. A kernel counts once, with the
worst verdict of its launches and configurations.
"""

import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import kernel_calls
import kernel_inductor

import ordain.torch

_WORST_FIRST = ("violated", "unknown", "proved at one size", "proved")


def check(name, folder):
    if name in kernel_calls.CALLS:
        return ordain.torch.check_script(Path(kernel_calls.__file__), [name], kernels=True)
    script = kernel_inductor.script(name.removeprefix("inductor_"), folder)
    return ordain.torch.check_script(script, kernels=True, arch=80)


def main(names):
    kernels = {}
    with tempfile.TemporaryDirectory() as folder:
        for name in names:
            start = time.process_time()
            verdict = check(name, folder)
            print(f"{name}: {time.process_time() - start:.1f} s", flush=True)
            for part in verdict.parts or (verdict,):
                covers = next((text for text in part.assumptions if text.startswith("covers")), "")
                print(f"  {part.status} {part.name}: {part.reason or covers}")
                for finding in part.findings:
                    print(
                        f"    line {finding.instances[0].line}: {finding.message}, at {dict(finding.params)}"
                    )
                kernels.setdefault((part.file, part.name), []).append(
                    part.status + " at one size" * (bool(part) and "this run only" in covers)
                )
    print(dict(Counter(min(each, key=_WORST_FIRST.index) for each in kernels.values())))


if __name__ == "__main__":
    main(sys.argv[1:] or [*kernel_calls.CALLS, *(f"inductor_{name}" for name in kernel_inductor.FUNCTIONS)])

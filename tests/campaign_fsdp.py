"""Takes each wait and record_stream out of FSDP2 and FSDP1 in turn: python tests/campaign_fsdp.py

A line is found if some configuration is violated without it, and redundant if all that reach it are proved.
A handle's `wait()` is left out, as it only leads to other lines of the list.
"""

import re
import sys
import tempfile
import warnings
from collections import Counter, defaultdict
from pathlib import Path

import torch.distributed

import ordain

MUTANT = Path(__file__).with_name("torch_capture") / "jobs" / "mutant.py"
FOLDER = Path(torch.distributed.__file__).parent
CALL = re.compile(r"^\s*(?!def )[\w.()= ]*(\.(wait_stream|wait_event|synchronize|wait)|record_stream)\(")
SHARED = (
    "",
    "bf16",
    "offload",
    "offload accumulate",
    "hsdp",
    "hsdp bf16",
    "keep eval",
    "prefetch bf16",
    "unshard",
)
CONFIGURATIONS = [
    *(f"{kind} {options}" for kind in ("fsdp2", "fsdp1") for options in SHARED),
    *(
        f"fsdp2 {options}"
        for options in ("reduce16 hsdp", "hook", "event bf16", "partly", "hsdp nosync", "host")
    ),
    *(f"fsdp2 chunked {options}" for options in ("", "hsdp", "hsdp bf16")),
    *(
        f"fsdp2 {options}"
        for options in ("async", "mistarget", "mistarget async", "checkpoint", "accumulate zeros")
    ),
    *(f"fsdp2 interrupt {options}" for options in ("", "hsdp", "async", "partly", "bf16 prefetch")),
    *(
        f"fsdp1 {options}"
        for options in ("unlimited bf16", "unlimited prefetch", "whole bf16", "whole offload")
    ),
    *(
        f"fsdp1 {options}"
        for options in ("host", "scaler", "orig state", "state", "bf16 offload", "bf16 nosync")
    ),
]


def run(target, configuration):
    ranks = 2 if "state" in configuration else 4
    rank = None if "state" in configuration else 0
    return ordain.torch.check_script(
        MUTANT, [target, *configuration.split()], ranks=ranks, rank=rank, certify=False
    )


def lines():
    for path in sorted(FOLDER.glob("fsdp/**/*.py")):
        for number, text in enumerate(path.read_text().splitlines(), 1):
            if CALL.match(text) and path.name != "_common_utils.py" and "handle.wait(" not in text:
                yield f"{path.relative_to(FOLDER)}:{number}"


def main():
    warnings.simplefilter("ignore")
    reaching, tally = defaultdict(list), Counter()
    for configuration in CONFIGURATIONS:
        with tempfile.TemporaryDirectory() as folder:
            if verdict := run(folder, configuration):
                for line in Path(folder, "0").read_text().split():
                    reaching[line].append(configuration)
            else:
                tally["a configuration is not proved"] += 1
                print(configuration, verdict.reason or verdict.findings[0].message, flush=True)
    for line in lines():
        outcome, note = "redundant" if reaching[line] else "not reached", f"in {len(reaching[line])}"
        for configuration in reaching[line]:
            if not (verdict := run(line, configuration)):
                outcome, note = "found" if verdict.findings else "unknown", f"in {configuration}"
                break
        tally[f"{'FSDP2' if '_fully_shard/' in line else 'FSDP1'} {outcome}"] += 1
        print(line, outcome, note, flush=True)
    print(*(f"{count:3} {kind}" for kind, count in sorted(tally.items())), sep="\n")


if __name__ == "__main__":
    sys.exit(main())

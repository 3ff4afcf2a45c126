import textwrap

import pytest

import ordain

pytest.importorskip("torch")

PRELUDE = """\
import numpy as np, torch; from torch import nn; main, side = torch.cuda.current_stream(), torch.cuda.Stream()
"""


@pytest.fixture
def judge(tmp_path):
    """The verdict on some lines that follow the prelude, so that the first is line 2."""

    def verdict(*parts, meta=False, **options):
        path = tmp_path / "script.py"
        path.write_text(PRELUDE + "\n".join(textwrap.dedent(part).strip("\n") for part in parts) + "\n")
        code = compile(path.read_text(), str(path), "exec")
        with ordain.torch.capture(meta=meta) as trace:
            exec(code, {"__name__": "script"})
        return ordain.check(trace, certify=False, **options)

    return verdict

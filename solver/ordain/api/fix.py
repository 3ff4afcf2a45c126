"""`ordain.fix`."""

from __future__ import annotations

import re
import statistics
from dataclasses import replace
from difflib import SequenceMatcher
from typing import Any

from ordain.analyses.fix.repair import fix_model
from ordain.api.inputs import Names, Paths, is_path, model_of, rule_options
from ordain.api.limits import limited, timed_out
from ordain.model.files import PathLike, encoding_of, job, opened, replacing
from ordain.model.program import Program
from ordain.model.repair import Repair
from ordain.readers.load import Defines


@job()
def fix(
    source: Any,
    *,
    prune: bool = False,
    output: PathLike | None = None,
    defines: Defines | None = None,
    rules: Paths = None,
    allow: Names = None,
    deny: Names = None,
    timeout: float | None = None,
) -> Repair:
    """Adds the synchronisation that removes every race; with `prune`, also removes needless waits.

    The result's text goes to `output` if it has changed or is proved as it was.
    """

    def work() -> Repair:
        repair = fix_model(model_of(source, defines), rule_options(rules, allow, deny), prune)
        return (
            _as_saved(repair) if is_path(source) and isinstance(repair.verdict.subject, Program) else repair
        )

    repair = limited(work, timeout, lambda so_far: Repair(timed_out(so_far, timeout)))
    if output is not None and (repair or repair.text != repair.original):
        encoding = "utf-8"
        if is_path(source):
            with opened(repair.file) as file:
                encoding = encoding_of(file.read(3))[1]
        with replacing(output, rewriting=repair.file) as file:
            file.write(repair.text.encode(encoding, "surrogateescape"))
    return repair


def _as_saved(repair: Repair) -> Repair:
    """With the file's byte order mark, and each line's own ending. New lines take the commonest."""
    with opened(repair.file) as file:
        data = file.read()
    original = data.decode(encoding_of(data)[1])
    endings = re.findall(r"\r\n?|\n", original)
    usual = statistics.mode(endings or ["\n"])
    before, after = repair.original.split("\n"), repair.text.split("\n")
    own = {
        new + k: ending
        for old, new, count in SequenceMatcher(None, before, after).get_matching_blocks()
        for k, ending in enumerate(endings[old : old + count])
    }
    text = "".join(line + own.get(k, usual) for k, line in enumerate(after[:-1])) + after[-1]
    return replace(repair, original=original, text="\ufeff" * original.startswith("\ufeff") + text)

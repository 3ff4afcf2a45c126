"""The `ordain_capture` fixture. Every pytest run loads this module, so it imports nothing heavy."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from typing import Any

import pytest

_TRACE = pytest.StashKey[Any]()


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "ordain(**options): keywords for the `ordain.check` of ordain_capture")


@pytest.fixture
def ordain_capture(request: pytest.FixtureRequest) -> Iterator[Any]:
    """Runs the test's CUDA code without a GPU, and fails the test unless its trace is proved safe."""
    import ordain.torch

    with ordain.torch.capture() as trace:
        request.node.stash[_TRACE] = trace
        yield trace
    del request.node.stash[_TRACE]


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, Any, None]:
    """Judges within the call, so that a race is the test's failure and not an error of its teardown."""
    outcome = yield
    trace = item.stash.get(_TRACE, None)
    if trace is None or outcome.excinfo:
        return
    from ordain.model.errors import OrdainError
    from ordain.reports.text import verdict_lines

    marker = item.get_closest_marker("ordain")
    try:
        verdict = trace.check(**(marker.kwargs if marker else {}))
        problem = None if verdict else "\n".join(line.plain for line in verdict_lines(verdict))
    except (OrdainError, TypeError) as error:
        problem = f"ordain: {error}"
    if problem:
        outcome.force_exception(pytest.fail.Exception(problem, pytrace=False))

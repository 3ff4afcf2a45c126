"""Verdicts on random OpenMP programs, against runs of them. tests/campaign_openmp.py runs many more."""

from campaign_openmp import races, transfers


def test_verdicts_agree_with_thread_sanitizer(tool, tmp_path):
    results = list(races(tool("clang"), tmp_path, range(50)))
    assert [result for result in results if result[-1]] == []
    assert {("proved", "no race"), ("violated", "a race")} <= {result[1:3] for result in results}


def test_a_proof_of_offloading_holds_on_a_device_with_its_own_memory(tool, tmp_path):
    results = list(transfers(tool("clang"), tmp_path, range(25)))
    assert [result for result in results if result[-1]] == []
    assert {("proved", "the same results"), ("unknown", "other results")} <= {r[1:3] for r in results}

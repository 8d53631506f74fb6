"""How surely --deep names a slow node, and only that. It needs the lab, and `make bench` runs it as root."""

import time

import pytest

from tests.lab.test_cluster_speed import EQUAL, shaped

RUNS = 20


@pytest.mark.parametrize(("share", "fewest_right"), [(1, 20), (0.6, 19)])
def test_five_shaped_nodes(lab, share, fewest_right):
    right, start = 0, time.monotonic()
    for run in range(RUNS):
        odd = run % len(EQUAL)
        rates = [round(rate * share) if place == odd else rate for place, rate in enumerate(EQUAL)]
        result = shaped(lab, rates).result("cluster.bandwidth")
        right += (result["status"], result["nodes"]) == (("pass", []) if share == 1 else ("warn", [f"n{odd + 1}"]))
    print(
        f"\none node at {share:.0%}: right in {right} of {RUNS} runs, of {(time.monotonic() - start) / RUNS:.1f} s each"
    )
    assert right >= fewest_right

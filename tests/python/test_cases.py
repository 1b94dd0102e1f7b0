"""The small programs in tests/cases, each both ways in."""

import runpy
from pathlib import Path

import casekit
import check
import pytest

for name in ("core.py", "pitfalls.py"):
    runpy.run_path(str(Path(check.__file__).with_name(name)))
ALL_CASES = casekit.CASES


@pytest.mark.parametrize("case", ALL_CASES, ids=lambda case: case["name"])
def test_case(case, way):
    if way in case.get("not_via", ()):
        pytest.skip("the fault lies in PyTorch")
    check.run(case, way)

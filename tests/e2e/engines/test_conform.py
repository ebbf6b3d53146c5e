"""The rules, against the starts of the real engines that `./dev conform` has saved."""

import json
import sys

import pytest
from harness import DATA, ROOT

FOLDER = ROOT / "tests" / "conform"
sys.path.append(str(FOLDER))

from deployments import judge, name_of  # noqa: E402

pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason="the public test data is absent")


def saved_cases():
    for path in sorted((FOLDER / "results").glob("*.json")):
        for index, case in enumerate(json.loads(path.read_text())):
            if "real" in case:
                miss = pytest.mark.xfail(case["misses"] != [], strict=True, reason=name_of(case))
                yield pytest.param(case, id=f"{path.stem}-{index}", marks=miss)


@pytest.mark.parametrize("case", list(saved_cases()))
def test_the_rules_have_its_verdict_pool_and_users(case):
    line, misses, _ = judge(case)
    assert misses == [], line

"""Every current checkpoint's config that Transformers can build gets a profile."""

import csv

import pytest
from harness import DATA

FOLDER = DATA / "configs-2026"
TABLE = (FOLDER / "expected.csv").read_text().splitlines() if FOLDER.is_dir() else []


@pytest.mark.parametrize("row", list(csv.DictReader(TABLE)), ids=lambda row: row["folder"])
def test_its_parameters_are_transformers(row, memprof):
    flags = "run --gpu h200 --gpu-memory 4TiB --context 1k --new-tokens 2 --no-advice --model"
    result = memprof(flags, FOLDER / row["folder"], status=0 if row["text_parameters"] else None)
    if not row["text_parameters"]:
        # Transformers may lack such a model, or fail on it.
        assert result.returncode in (0, 2) or "Transformers raised" in result.stdout, result.stderr
        return
    profile = memprof.saved()
    model, [run] = profile["model"], profile["runs"]
    assert model["parameters"] == int(row["text_parameters"])
    assert model["parameters"] + model.get("vision_parameters", 0) == int(row["all_parameters"])
    assert (run["status"], run.get("unanswered_reads")) == ("ok", None)

"""`memprof compare` as a gate."""

import copy
import json

import pytest
from harness import MIB, ROOT, SCHEMA, phase

BASELINE = ROOT / "tests" / "baseline" / "memory.json"


@pytest.fixture
def gate(headline, memprof):
    """Compares the headline profile with a copy that `change` has edited."""

    def gate(change, flags="", status=0, both=lambda profile: None):
        base = copy.deepcopy(headline)
        both(base)
        new = copy.deepcopy(base)
        change(new)
        memprof.write("base.json", base)
        memprof.write("new.json", new)
        result = memprof("compare base.json new.json", flags, status=status)
        return " ".join((result.stdout or result.stderr).split())

    return gate


def grow(field, factor):
    def change(profile):
        memory = profile["runs"][0]["memory"]
        memory[field] = int(memory[field] * factor)

    return change


def test_order_and_absent_options_do_not_matter(gate):
    def shuffle(profile):
        profile["runs"].reverse()
        for run in profile["runs"]:
            run["id"] = "other " + run["id"]
            run["workload"] = {
                k: run["workload"][k] for k in ("dtype", "batch", "context", "new_tokens")
            }

    assert "PASSED: 4 of 4" in gate(shuffle)


@pytest.mark.parametrize(
    ("field", "flag"),
    [("peak_bytes", "--max-growth"), ("peak_reserved_bytes", "--max-reserved-growth")],
)
def test_growth(field, flag, gate):
    assert "PASSED" in gate(grow(field, 1.019), f"{flag} 2%")
    assert "grew by" in gate(grow(field, 1.021), f"{flag} 2%", status=1)
    assert "PASSED" in gate(grow(field, 1.1), f"{flag} 1GiB")
    assert "grew by" in gate(grow(field, 1.001), f"{flag} 1MiB", status=1)


def test_by_default_only_what_the_code_asks_for_is_gated(gate):
    assert "grew by" in gate(grow("peak_bytes", 1.021), status=1)
    assert "PASSED" in gate(grow("peak_allocated_bytes", 1.1))
    assert "PASSED" in gate(grow("peak_reserved_bytes", 1.3))
    assert "IMPROVED" not in gate(grow("peak_bytes", 0.96))
    assert "Make the new profile the baseline" in " ".join(gate(grow("peak_bytes", 0.9)).split())


def test_the_other_failures(gate):
    assert "over the budget" in gate(lambda p: None, "--budget 7GiB", status=1)
    assert "missing" in gate(lambda p: p["runs"].pop(), status=1)
    assert "now out of memory" in gate(
        lambda p: p["runs"][0].update(status="out_of_memory"), status=1
    )
    assert "now fails: a|b" in gate(
        lambda p: p["runs"][0].update(status="failed", error="a|b"), status=1
    )


def test_a_gate_that_compared_nothing_never_passes(gate):
    assert "has no runs" in gate(lambda p: p["runs"].clear(), status=2)
    assert '"other"' in gate(lambda p: p["model"].update(name="other"), status=2)
    assert "memory figures" in gate(
        lambda p: [run.update(memory={}) for run in p["runs"]], status=2
    )


def test_devices_and_versions(gate):
    def move(profile):
        profile["environment"]["libtorch"] = "9.9"
        for run in profile["runs"]:
            run["device"]["kind"] = "cuda"

    assert "--across-devices" in gate(move, status=2)
    text = gate(move, "--across-devices")
    assert "devices differ" in text
    assert "LibTorch differs" in text


def test_time_is_gated_only_when_asked_and_measured(gate):
    def timed(scale, samples=10):
        def change(profile):
            run = profile["runs"][0]
            run["device"]["kind"] = "cuda"
            times = [scale * (100 + i) for i in range(samples)]
            phase(run, "decode")["time"] = {
                "source": "measured",
                "median_ms": times[samples // 2],
                "samples_ms": times,
            }

        return change

    flags = "--max-slowdown 10%"
    assert "PASSED" in gate(timed(2), both=timed(1))
    assert "decode is slower" in gate(timed(1.3), flags, status=1, both=timed(1))
    assert "inconclusive" in gate(timed(1.1), flags, both=timed(1))
    assert "inconclusive" in gate(timed(2, samples=2), flags, both=timed(1))
    assert "NOT gated" in gate(
        lambda p: phase(p["runs"][0], "decode")["time"].update(median_ms=1e9), flags
    )


def test_the_cause_is_named(memprof, tmp_path):
    for name, width in [("base", 3072), ("new", 4096)]:
        (tmp_path / "m").mkdir(exist_ok=True)
        (tmp_path / "m" / "config.json").write_text(
            json.dumps({"model_type": "gpt2", "n_inner": width})
        )
        memprof(f"run --model m --gpu t4 --context 64 --no-advice -o {name}.json")
    [run] = json.loads(memprof("compare base.json new.json --json", status=1).stdout)["runs"]
    assert (run["outcome"], run["cause"]) == ("failed", "weights")
    assert "mlp" in next(iter(run["modules"]))
    assert run["categories"]["weights"]["change_bytes"] == 12 * 4 * (2 * 768 + 1) * 1024
    assert "| weights |" in memprof("compare base.json new.json --format markdown", status=1).stdout


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: "", "empty"),
        (lambda text: text[: len(text) // 2], "cut short"),
        (lambda text: "[" * 10**6, "nested"),
        (lambda text: text.replace('"version": 1', '"version": 2'), "version 2"),
        (None, "larger than the limit"),
    ],
)
def test_a_bad_file_is_named(damage, cause, headline, memprof, tmp_path):
    memprof.write("base.json", headline)
    with (tmp_path / "bad.json").open("w") as file:
        file.write(damage(json.dumps(headline))) if damage else file.truncate(600 * MIB)
    message = memprof.refusal("compare base.json bad.json")
    assert cause in message
    assert "bad.json" in message


def keeps(new, old):
    if isinstance(old, dict):
        return all(key in new and keeps(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(keeps, new, old))
    return new == old


@pytest.mark.parametrize(
    "path", sorted((ROOT / "tests" / "fixtures").glob("profile-v*.json")), ids=lambda p: p.name
)
def test_a_released_format_opens_whole(path, memprof):
    """These files are never regenerated."""
    old = json.loads(path.read_text())
    SCHEMA.validate(old)
    assert keeps(json.loads(memprof("report", path, "--json").stdout), old)


def test_our_own_memory_has_not_grown(memprof):
    memprof("run", BASELINE.with_suffix(".flags").read_text())
    assert "PASSED" in memprof("compare", BASELINE, "profile.json --max-growth 0.5%").stdout


def test_snapshots_of_top(headline, memprof):
    before = json.loads(memprof("top --demo --once --json").stdout)
    memprof.write("before.json", before)
    before["gpus"][0]["memory_used_bytes"] += 64 * MIB
    memprof.write("after.json", before)
    assert "64.0 MiB" in memprof("compare before.json after.json").stdout
    memprof("compare before.json after.json --max-growth 63MiB", status=1)
    before["gpus"][1]["memory_used_bytes"] = None
    memprof.write("after.json", before)
    assert "cannot be checked" in memprof.refusal("compare before.json after.json --budget 1TiB")
    memprof.write("profile.json", headline)
    assert "not with a profile" in memprof.refusal("compare before.json profile.json")


def test_under_a_pool_the_users_that_fit_are_gated(memprof):
    def pool(layers, name):
        config = {"model_type": "llama", "hidden_size": 4096, "intermediate_size": 14336}
        config |= {"num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 128256}
        config |= {"num_hidden_layers": layers, "max_position_embeddings": 8192}
        memprof.write("config.json", config)
        memprof("run --model config.json --gpu l40s --runtime vllm --context 8k -o", name)
        return memprof.saved(name)["runs"][0]["memory"]["pool_users"]

    before, after = pool(32, "base.json"), pool(60, "new.json")
    report = " ".join(memprof("compare base.json new.json", status=1).stdout.split())
    assert f"the users that fit fell from {before} to {after}" in report
    assert "IMPROVED" in memprof("compare new.json base.json").stdout

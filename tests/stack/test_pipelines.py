"""Diffusers' pipelines and TRL's GRPO: whether their advice holds."""

from pathlib import Path

import pytest
from harness import GIB
from stacks import programs_of
from test_training import SMALL, execute

HERE = Path(__file__).parent
# Stable Diffusion 1.5's UNet, CLIP and VAE.
PARAMETERS = 859_520_964 + 123_060_480 + 83_653_863


def draw(memprof, flags, *arguments, **options):
    program = programs_of("torch-2.16") / "python", HERE / "pipeline.py"
    memprof("exec --weights synthetic", flags, "--", *program, *arguments, **options)
    return memprof.saved()


def errors_of(profile, library, peak_with):
    """Of the peak that each change was estimated to leave."""
    before = profile["runs"][0]["memory"]["peak_bytes"]
    errors = {}
    for one in profile["recommendations"]:
        if after := peak_with(one["settings"][library]):
            errors[one["action"]] = (before - one["saves"]["allocated_bytes"]) / after - 1
    print(errors)
    assert errors == pytest.approx(dict.fromkeys(errors, 0), abs=0.25)
    return errors


def test_a_pipeline_needs_no_weights_and_its_advice_holds(memprof):
    def peak_with(setting):
        [run] = draw(memprof, "--gpu t4", "1024 2", Path(setting))["runs"]
        assert not run.get("unanswered_reads")
        return run["memory"]["peak_bytes"]

    profile = draw(memprof, "--gpu t4", "1024 2")
    [run] = profile["runs"]
    assert run["memory"]["weights_bytes"] == pytest.approx(2 * PARAMETERS, abs=1024)
    assert [phase["name"] for phase in run["phases"]] == ["text_encoder", "unet", "vae"]
    assert len(errors_of(profile, "diffusers", peak_with)) == 4


def test_the_changes_that_should_make_a_pipeline_fit_do(memprof):
    card = "--gpu t4 --gpu-memory 6GiB"
    profile = draw(memprof, f"{card} --rerun", "1536 2", status=1)
    assert profile["runs"][0]["memory"]["peak_bytes"] > 6 * GIB
    together = profile["recommendations"][0]
    assert together["goal"] == "fit"
    memprof.environment |= dict([together["settings"]["pytorch"].split("=")])
    draw(memprof, card, "1536 2", Path(together["settings"]["diffusers"]))


@pytest.mark.parametrize(
    ("baseline", "expected"),
    [
        ("length=16, max_completion_length=8, beta=0.1", ["reference", "16-bit"]),
        (
            "length=2048, max_completion_length=8, per_device_train_batch_size=4, "
            "gradient_accumulation_steps=16",
            ["generating 32"],
        ),
        (
            "length=16, max_completion_length=128, per_device_train_batch_size=256, "
            "activation_checkpointing=False",
            ["completions of at most 64", "micro-batch"],
        ),
    ],
    ids=["weights", "generation", "completions"],
)
def test_grpos_own_settings_save_what_was_estimated(baseline, expected, memprof):
    def profile_with(*settings):
        program = programs_of("torch-2.16") / "python", HERE / "grpo.py", "model"
        config = SMALL | {"architectures": ["LlamaForCausalLM"], "num_hidden_layers": 6}
        execute(memprof, config, "--gpu h200", *program, *map(Path, (baseline, *settings)))
        return memprof.saved()

    def peak_with(setting):
        is_its_own = not any(word in setting for word in ("fsdp", "peft", "optim="))
        return is_its_own and profile_with(setting)["runs"][0]["memory"]["peak_bytes"]

    errors = errors_of(profile_with(), "trainer", peak_with)
    assert [word for word in expected if not any(word in action for action in errors)] == []

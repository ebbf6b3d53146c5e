"""Each setting that advice names is accepted by the real Transformers, and saves memory there."""

import re

import pytest
import transformers
from checkpoints import make_config
from test_transformers_peak import FAMILIES as ALL_FAMILIES
from test_transformers_peak import SHAPES, run_there

# Those that AutoModelForCausalLM loads.
FAMILIES = {k: v for k, v in ALL_FAMILIES.items() if k != "mistral3" and "_vl" not in k}

WIDE = {"hidden_size": 512, "intermediate_size": 2048}
# Our flags, the same for Transformers, the batch and the context; then what must be advised.
BASELINES = {
    "weights": ("--dtype fp16", 'dtype="float16"', 1, 16, {"quantization_config"}),
    "cache": (
        "--dtype fp16 --prefill-chunk 2048",
        'dtype="float16", prefill_chunk_size=256',
        8,
        1026,
        {"cache_implementation"},
    ),
    "wasteful": (
        "--dtype fp32 --attention eager --logits all",
        'dtype="float32", attn_implementation="eager", logits_to_keep=0',
        4,
        1026,
        {"attn_implementation", "dtype", "prefill_chunk_size"},
    ),
}


@pytest.mark.parametrize("baseline", BASELINES)
def test_advised_settings_work_in_transformers(baseline, memprof, tmp_path):
    flags, base, batch, context, expected = BASELINES[baseline]
    cases = []
    for family, shapes in FAMILIES.items():
        config = make_config(family, **SHAPES | shapes | (WIDE if baseline == "weights" else {}))
        config.save_pretrained(tmp_path / family)
        advice = memprof.profile(
            f"--model ./{family} --gpu a100-80gb --batch {batch} --context {context}",
            f"--new-tokens 2 {flags}",
            advice=True,
        )["recommendations"]
        # The rest are words, or the allocator's variable, which no family can refuse.
        settings = [
            one["settings"]["transformers"].replace("; ", ", ")
            for one in advice
            if re.match(r"[a-z_]+=", one["settings"]["transformers"])
            and one["saves"]["allocated_bytes"] > 0
            and (baseline == "weights")
            == (one["flags"][-1] in ("int8", "int4") and "--dtype" in one["flags"])
        ]
        if baseline == "weights" and settings:
            model = transformers.AutoModelForCausalLM.from_config(config, dtype="float16")
            model.save_pretrained(tmp_path / family)
        cases.append(
            {"folder": family, "batch": batch, "context": context, "base": base}
            | {"settings": settings}
        )
    results = run_there(memprof, "a100-80gb", "advised_settings.py", cases)
    failures = [
        f"{family}: {setting}: {saved}"
        for family, result in zip(FAMILIES, results, strict=True)
        for setting, saved in result.items()
        if isinstance(saved, str) or saved <= 0
    ]
    assert not failures, "\n".join(failures)
    assert {setting.partition("=")[0] for result in results for setting in result} >= expected

"""The models that rules size with no decoder behind them, against the real vLLM and Transformers.

footprints.csv is from vLLM 0.36.0 above virtual cards, with dummy weights and the flags in SERVE.
`weights_bytes` is its "Model loading took". `user_bytes` is the blocks that its cache groups give
one request, times the bytes of a block. For MiMo-7B and Nemotron-NAS, whose config classes are
remote code, it was given Qwen2's and Llama's.
"""

import csv
from pathlib import Path

import pytest
from harness import DATA

needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the public test data is absent")
SERVE = "--enforce-eager --max-model-len 32768 --max-num-batched-tokens 8192"
RULES = "--runtime vllm --gpu h200 --gpu-memory 4TiB"
RECENT = DATA / "configs-2026"

LOCAL, GLOBAL = "sliding_attention", "full_attention"
# Transformers' defaults give the rest.
OWN_CONFIGS = {
    "gemma4-shared": {
        "model_type": "gemma4_text",
        "hidden_size": 1536,
        "intermediate_size": 6144,
        "num_hidden_layers": 35,
        "num_attention_heads": 8,
        "num_key_value_heads": 1,
        "num_kv_shared_layers": 20,
        "use_double_wide_mlp": True,
        "layer_types": ([LOCAL] * 4 + [GLOBAL]) * 7,
    },
    "glm4-moe": {
        "model_type": "glm4_moe",
        "head_dim": 128,
        "attention_bias": True,
        "use_qk_norm": True,
    },
    "glm4-moe-lite": {"model_type": "glm4_moe_lite"},
    "step3p5": {
        "model_type": "step3p5",
        "layer_types": ([GLOBAL] + [LOCAL] * 3) * 11 + [GLOBAL],
        "sliding_window": 512,
        "attention_other_setting": {"num_attention_heads": 96},
    },
}
MAMBA = {"model_type": "nemotron_h", "hybrid_override_pattern": "M-M*E"}
POOLED = {"model_type": "deepseek_v4", "num_hidden_layers": 3, "compress_ratios": [0, 4, 128]}
SPARSE = {"model_type": "deepseek_v32", "num_hidden_layers": 2}


def rows_of(path):
    return list(csv.DictReader(path.read_text().splitlines())) if path.is_file() else []


def own(memprof, config):
    memprof.write("config.json", {"dtype": "bfloat16"} | config)
    return memprof.folder


def folder_of(memprof, name):
    if name in OWN_CONFIGS:
        return own(memprof, OWN_CONFIGS[name])
    if (file := DATA / "configs" / f"{name}.json").is_file():
        (memprof.folder / "config.json").symlink_to(file)
        return memprof.folder
    for folder in (RECENT / name, DATA.parent / "cases" / "engines" / name):
        if folder.is_dir():
            return folder
    pytest.skip("the public test data is absent")


def weights_of(memprof, config):
    [run] = memprof.runs("--model", own(memprof, config), RULES)
    return run["memory"]["weights_bytes"]


@pytest.mark.parametrize(
    "row",
    rows_of(Path(__file__).with_name("footprints.csv")),
    ids=lambda row: f"{row['model']} {row['gpu']} {row['flags']}".strip(),
)
def test_the_rules_load_and_page_a_model_as_the_real_engine_does(memprof, row):
    folder = folder_of(memprof, row["model"])
    check = f"check --gpu {row['gpu']} --gpu-memory 4TiB -o profile.json -- vllm serve"
    memprof(check, folder, SERVE, row["flags"])
    [run] = memprof.saved()["runs"]
    memory = run["memory"]
    assert memory["weights_bytes"] == pytest.approx(int(row["weights_bytes"]), rel=0.01)
    users = memory["kv_pool_tokens"] / run["workload"]["context"]
    assert memory["kv_pool_bytes"] / users == pytest.approx(int(row["user_bytes"]), rel=0.001)


@needs_data
@pytest.mark.parametrize("row", rows_of(RECENT / "expected.csv"), ids=lambda row: row["folder"])
def test_a_recent_model_has_the_parameters_of_transformers_and_a_time(memprof, row):
    profile = memprof.profile("--model", RECENT / row["folder"], RULES, "--context 8k")
    [run], model = profile["runs"], profile["model"]
    if row["text_parameters"]:
        tower = int(row["all_parameters"]) - int(row["text_parameters"])
        # DeepSeek-V4's last mixer of streams is left out.
        assert model["parameters"] == pytest.approx(int(row["text_parameters"]), rel=1e-6)
        assert model.get("vision_parameters", 0) == tower
    if row["model_type"] in ("deepseek_ref", "minimax_m3"):
        assert f"does not know the model_type {row['model_type']}" in run["error"]
    else:
        assert run["verdict"] == "fits"
        assert all(phase["time"] for phase in run["phases"])


@pytest.mark.parametrize(
    ("outer", "text", "text_parameters", "tower_parameters"),
    [
        ({"model_type": "gemma4", "audio_config": {}}, "gemma4-shared", 4628569344, 475728160),
        ({"model_type": "step3p7"}, "step3p5", 196955454720, 1981014784),
    ],
)
def test_a_tower_has_the_parameters_of_transformers(
    memprof, outer, text, text_parameters, tower_parameters
):
    folder = own(memprof, outer | {"text_config": OWN_CONFIGS[text], "vision_config": {}})
    model = memprof.profile("--model", folder, RULES)["model"]
    assert model["parameters"] == text_parameters
    assert model["vision_parameters"] == pytest.approx(tower_parameters, rel=1e-3)


@pytest.mark.parametrize("config", [MAMBA, POOLED, SPARSE, OWN_CONFIGS["gemma4-shared"]])
def test_the_decoder_is_never_given_a_footprint_and_plan_is(memprof, config):
    folder = own(memprof, config)
    message = memprof.refusal("run --gpu h200 --engine builtin --model", folder)
    assert "built-in" in message
    assert "vllm serve" in memprof("plan --users 2 --context 4k --model", folder).stdout


@pytest.mark.parametrize(
    ("config", "named"),
    [
        (MAMBA | {"hybrid_override_pattern": "M*X"}, 'the layer type "X"'),
        (MAMBA | {"hybrid_override_pattern": "M-"}, "no attention"),
        (MAMBA | {"hybrid_override_pattern": ""}, "hybrid_override_pattern"),
        (MAMBA | {"n_groups": 7}, "n_groups (7) must divide"),
        (MAMBA | {"block_configs": [{}]}, "block_configs"),
        (POOLED | {"compress_ratios": [0, 4]}, "compress_ratios must be a list"),
        (POOLED | {"compress_ratios": [0, 4, 16]}, "16 in compress_ratios"),
        (POOLED | {"num_key_value_heads": 2}, "num_key_value_heads 2"),
        (SPARSE | {"indexer_types": ["full", "half"]}, '"half" in indexer_types'),
        (SPARSE | {"index_head_dim": 0}, "index_head_dim is 0"),
        ({"model_type": "nemotron-nas"}, "block_configs"),
        ({"model_type": "step3p5"}, "layer_types is missing"),
        ({"model_type": "kimi_linear"}, "kda_layers"),
        (OWN_CONFIGS["gemma4-shared"] | {"num_kv_shared_layers": 35}, "num_kv_shared_layers"),
    ],
)
def test_what_the_rules_cannot_size_is_refused_by_name(memprof, config, named):
    assert named in memprof.refusal("run --engine builtin --model", own(memprof, config), RULES)


def test_sparse_latent_attention_does_not_start_before_hopper(memprof):
    [run] = memprof.runs("--runtime vllm --gpu a100-80gb --model", own(memprof, SPARSE))
    assert "compute capability 9.0" in run["error"]


def test_a_split_must_divide_the_groups_of_mamba(memprof):
    message = memprof.refusal("run --tp 16 --model", own(memprof, MAMBA), RULES)
    assert "takes --tp 1, 2, 4, 8" in message


def test_auto_round_leaves_the_modules_that_it_names_unquantised(memprof):
    def config(**settings):
        stored = {"quant_method": "auto-round", "bits": 4, "group_size": 128} | settings
        return {"model_type": "llama", "num_hidden_layers": 2, "quantization_config": stored}

    def extra_bytes(name):
        plain = config(extra_config={name: {"bits": 16, "data_type": "float"}})
        return weights_of(memprof, plain) - weights_of(memprof, config())

    # Two bytes a weight, in place of half a byte and a scale of two bytes for each 128.
    matrix = 4096 * 4096 * (2 - 1 / 2 - 2 / 128)
    assert extra_bytes("model.layers.0.self_attn.o_proj") == matrix
    assert extra_bytes(r"self_attn\.o_proj$") == 2 * matrix
    floats = own(memprof, config(data_type="nv_fp"))
    assert "data_type" in memprof.refusal("run --model", floats, RULES)
    assert "--runtime vllm" in memprof.refusal("run --gpu t4 --model", own(memprof, config()))

"""A quantised checkpoint's weights take the bytes that its format's own library gives them."""

import json

import pytest
import torch
from transformers.integrations.finegrained_fp8 import FP8Linear

QUICK = "--gpu l4 --context 64 --new-tokens 2 --runtime server"
LLAMA = {
    "model_type": "llama",
    "vocab_size": 100,
    "hidden_size": 256,
    "intermediate_size": 640,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "dtype": "bfloat16",
}
# The layer's seven matrices as (rows, columns), and the embedding, the head and three norms.
SHAPES = [(256, 256), (128, 256), (128, 256), (256, 256), (640, 256), (640, 256), (256, 640)]
UNQUANTISED_BYTES = 2 * (2 * 100 + 3) * 256


def fp8(block, scheme):
    """From Transformers' own module."""
    with torch.device("meta"):
        modules = [FP8Linear(columns, rows, block, scheme) for rows, columns in SHAPES]
    settings = {"quant_method": "fp8", "weight_block_size": block, "activation_scheme": scheme}
    return settings, sum(t.nbytes for module in modules for t in module.state_dict().values())


def compressed(layout, bits, strategy, inputs=None, **weights):
    weights |= {"num_bits": bits, "strategy": strategy}
    group = {"targets": ["Linear"], "weights": weights, "input_activations": inputs}
    return {
        "quant_method": "compressed-tensors",
        "format": layout + "-quantized",
        "ignore": ["lm_head"],
        "config_groups": {"group_0": group},
    }


BNB = {"quant_method": "bitsandbytes"}
NF4 = BNB | {"load_in_4bit": True, "bnb_4bit_quant_type": "nf4"}
PER_TOKEN = {"strategy": "token", "dynamic": True}

# Each figure is the sum of the tensors that the named code made for SHAPES.
FORMATS = {
    "fp8-block": fp8([128, 128], "dynamic"),
    "fp8-ragged-block": fp8([96, 96], "dynamic"),
    "fp8-tensor": fp8(None, "static"),
    # auto-gptq 0.7.1: the state_dict of qlinear_cuda_old.QuantLinear.
    "gptq-4": ({"quant_method": "gptq", "bits": 4, "group_size": 128}, 366_208),
    "gptq-3": ({"quant_method": "gptq", "bits": 3, "group_size": 32}, 317_824),
    "gptq-8": ({"quant_method": "gptq", "bits": 8, "group_size": -1}, 703_744),
    # autoawq 0.2.7.post3: the state_dict of WQLinear_GEMM.
    "awq": ({"quant_method": "awq", "bits": 4, "group_size": 64, "version": "GEMM"}, 370_944),
    # bitsandbytes 0.50.2: quantize_4bit's result with its QuantState; int8_vectorwise_quant's.
    "bnb-nf4": (NF4, 387_520),
    "bnb-nf4-nested": (NF4 | {"bnb_4bit_use_double_quant": True}, 362_628),
    "bnb-int8": (BNB | {"load_in_8bit": True}, 697_344),
    # compressed-tensors 0.21.0: the state_dict after compress_module, for the preset of that name.
    "FP8": (compressed("float", 8, "tensor", {"strategy": "tensor", "dynamic": False}), 688_156),
    "FP8_BLOCK": (compressed("float", 8, "block", block_structure=[128, 128]), 688_212),
    "W8A8": (compressed("int", 8, "channel", PER_TOKEN), 692_736),
    "W4A16": (compressed("pack", 4, "group", group_size=128), 354_928),
    "W4A16_ASYM": (compressed("pack", 4, "group", group_size=128, symmetric=False), 357_616),
    "W8A16": (compressed("pack", 8, "group", group_size=128), 698_992),
    "NVFP4": (
        compressed("nvfp4-pack", 4, "tensor_group", {"dynamic": "local"}, group_size=16),
        387_128,
    ),
    "MXFP4A16": (compressed("mxfp4-pack", 4, "group", group_size=32), 365_568),
}


def write_config(folder, settings):
    (folder / "config.json").write_text(json.dumps(LLAMA | {"quantization_config": settings}))
    return folder


@pytest.mark.parametrize("name", FORMATS)
def test_weights_are_the_librarys_tensors(name, memprof, tmp_path):
    settings, matrix_bytes = FORMATS[name]
    [run] = memprof.runs(QUICK, "--model", write_config(tmp_path, settings))
    assert run["workload"]["dtype"] == "stored"
    assert run["memory"]["weights_bytes"] == matrix_bytes + UNQUANTISED_BYTES
    assert "that of memprof's kernel" in run["warnings"][0]


# metadata.total_size in the model.safetensors.index.json that OpenAI publishes with each.
@pytest.mark.parametrize(
    ("preset", "published"), [("gpt-oss-20b", 13_761_264_768), ("gpt-oss-120b", 65_248_815_744)]
)
def test_mxfp4_weights_are_the_published_checkpoints(preset, published, memprof):
    [run] = memprof.runs("--gpu h100 --context 64 --new-tokens 1 --model", preset)
    assert (run["status"], run["memory"]["weights_bytes"]) == ("ok", published)


@pytest.mark.parametrize(
    "source", ["Qwen--Qwen2-VL-2B-Instruct-AWQ", "ibm-granite--granite-3.3-8b-instruct-FP8"]
)
def test_published_settings_are_understood(source, data, memprof, tmp_path):
    config = json.loads((data / "configs" / f"{source}.json").read_text())
    [run] = memprof.runs(QUICK, "--model", write_config(tmp_path, config["quantization_config"]))
    weights = sum(rows * columns for rows, columns in SHAPES)
    # AWQ: a scale and half a byte of zero point for each 128. FP8: a scale for each row.
    awq, by_row = weights / 2 + weights / 128 * 2.5, weights + 2 * sum(rows for rows, _ in SHAPES)
    assert run["memory"]["weights_bytes"] == UNQUANTISED_BYTES + (
        awq if "AWQ" in source else by_row
    )


def test_another_dtype_sets_the_format_aside(memprof, tmp_path):
    profile = memprof.profile(QUICK, "--dtype auto,bf16 --model", write_config(tmp_path, NF4))
    stored, plain = profile["runs"]
    assert plain["memory"]["weights_bytes"] == 2 * profile["model"]["parameters"]
    assert stored["memory"]["kv_cache_bytes"] == plain["memory"]["kv_cache_bytes"]
    assert "The runs in bf16 set that aside" in memprof.report()


def test_it_says_where_transformers_would_expand_the_weights(memprof, tmp_path):
    folder = write_config(tmp_path, FORMATS["fp8-block"][0])
    old, new = memprof.runs("--gpu a100-80gb,l4 --context 64 --model", folder)
    assert "expands these weights to bf16" in old["warnings"][0]
    assert "expands" not in new["warnings"][0]


def test_real_weights_and_real_devices_are_refused(memprof, tmp_path):
    folder = write_config(tmp_path, FORMATS["awq"][0])
    assert "4-bit AWQ" in memprof.refusal("run --gpu t4 --weights real --model", folder)
    assert "only a virtual GPU" in memprof.refusal("run --device cpu --model", folder)

"""Configs and safetensors as people have them, sound and broken."""

import json
import shutil
import struct

import pytest

REAL = "--gpu t4 --context 40 --weights real --model"
INDEX = "model.safetensors.index.json"


@pytest.fixture
def folder(tiny_llama, tmp_path):
    return shutil.copytree(tiny_llama, tmp_path / "model")


def shard_of(folder):
    return sorted(folder.glob("*.safetensors"))[0]


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def edit_header(path, change):
    raw = path.read_bytes()
    end = 8 + struct.unpack("<Q", raw[:8])[0]
    header = json.loads(raw[8:end])
    header.pop("__metadata__", None)
    change(list(header.values()))
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + raw[end:])


def test_untidy_files_read_as_clean_ones(folder, memprof, tmp_path):
    clean = memprof.runs(REAL, folder)[0]["memory"]
    config = json.loads((folder / "config.json").read_text())
    untidy = {"rope_scaling": None, "head_dim": None, "limit": [0.0, float("inf"), float("nan")]}
    text = json.dumps(config | untidy, indent=2)
    for encoding in ["utf-8-sig", "utf-16"]:
        (folder / "config.json").write_text(text, encoding=encoding, newline="\r\n")
        assert memprof.runs(REAL, folder)[0]["memory"] == clean

    links = tmp_path / "links"
    links.mkdir()
    for path in folder.iterdir():
        (links / path.name).symlink_to(path)
    assert memprof.runs(REAL, links / "config.json")[0]["memory"] == clean


def overlap(tensors):
    start, end = tensors[1]["data_offsets"]
    tensors[1]["data_offsets"] = [0, end - start]


def keep_only_pickles(folder):
    for path in [*folder.glob("*.safetensors"), folder / INDEX]:
        path.unlink()
    (folder / "pytorch_model.bin").write_bytes(b"PK")


def name_shard(name):
    return lambda f: edit_json(f / INDEX, lambda index: index["weight_map"].update(x=name))


def set_config(**settings):
    return lambda f: edit_json(f / "config.json", lambda config: config.update(settings))


DAMAGE = {
    "is missing": lambda f: shard_of(f).unlink(),
    "is truncated: it has": lambda f: shard_of(f).write_bytes(shard_of(f).read_bytes()[:-1]),
    "truncated inside its header": lambda f: shard_of(f).write_bytes(shard_of(f).read_bytes()[:20]),
    "only 0 bytes": lambda f: shard_of(f).write_bytes(b""),
    "Git LFS pointer": lambda f: shard_of(f).write_text("version https://git-lfs.example/spec/v1"),
    "not a safetensors file": lambda f: shard_of(f).write_text("<!DOCTYPE html>"),
    "overlap": lambda f: edit_header(shard_of(f), overlap),
    "not the size of": lambda f: edit_header(
        shard_of(f), lambda t: t[0].update(shape=[2**59, 2**59])
    ),
    "memprof loads F32": lambda f: edit_header(shard_of(f), lambda t: t[1].update(dtype="I32")),
    "the config calls for [48,137]": set_config(intermediate_size=137),
    "lack the tensor": set_config(num_hidden_layers=4),
    '"../x.safetensors" is not a file in': name_shard("../x.safetensors"),
    '"/x.safetensors" is not a file in': name_shard("/x.safetensors"),
    "save_pretrained": keep_only_pickles,
    "a lower bound": set_config(model_type="mamba"),
    "cut short": lambda f: (f / "config.json").write_text('{"model_type": "lla'),
    "not valid JSON": lambda f: (f / "config.json").write_text('{"a": 1,}'),
    "larger than the limit": lambda f: (f / "config.json").write_text(" " * 5_000_000),
    "has no config.json": lambda f: (f / "config.json").unlink(),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_damage_is_named(cause, folder, memprof):
    DAMAGE[cause](folder)
    assert cause in memprof.refusal("run", REAL, folder)


def test_stored_tensors_that_the_config_leaves_out_are_noted(folder, memprof):
    set_config(num_hidden_layers=2)(folder)
    assert "are left out" in memprof.profile(REAL, folder)["notes"][0]


def test_a_stored_head_that_differs_is_untied(folder, memprof):
    untied = memprof.runs(REAL, folder)[0]["memory"]["weights_bytes"]
    set_config(tie_word_embeddings=True)(folder)
    assert memprof.runs(REAL, folder)[0]["memory"]["weights_bytes"] == untied
    assert "untied" in memprof.report()


@pytest.mark.parametrize(
    ("name", "settings", "stored"),
    [
        ("hf_quant_config.json", {"quantization": {"quant_algo": "NVFP4"}}, "ModelOpt's NVFP4"),
        ("quantize_config.json", {"bits": 4, "group_size": 64}, "4-bit GPTQ in groups of 64"),
        ("quant_config.json", {"w_bit": 4, "q_group_size": 64}, "4-bit AWQ in groups of 64"),
    ],
)
def test_quantisation_in_a_side_file_is_read(name, settings, stored, memprof):
    memprof.write("config.json", {"model_type": "llama", "num_hidden_layers": 1})
    memprof.write(name, settings)
    memprof.profile("--model . --gpu t4 --context 64 --runtime server")
    assert stored in memprof.report()
    memprof.write(name, [])
    assert name in memprof.refusal("run --model . --gpu t4")


def test_a_checkpoints_fp8_cache_is_a_servers(memprof, data):
    flags = "--gpu h100 --context 1k --model", data / "cases" / "modelopt-side-file"
    plain, served = (memprof.runs(*flags, "--runtime", r)[0] for r in ("transformers", "server"))
    assert plain["memory"]["kv_cache_bytes"] == 2 * served["memory"]["kv_cache_bytes"]

"""`run` and `fit` for GGUF models: from a file, from Ollama's store and from a hub on loopback."""

import csv
import json
import os
import re
import struct
from dataclasses import replace

import pytest
from fake_hub import COMMIT, REPOSITORY, FakeHub
from gguf_files import write_gguf
from gguf_models import MODELS, buffers_of, write_model, write_projector
from gguf_published import write_published
from harness import GIB, MIB

SMALL = "--gpu t4 --context 4k"


@pytest.fixture(autouse=True)
def store(memprof, tmp_path):
    memprof.environment |= {"OLLAMA_MODELS": str(tmp_path / "ollama"), "HF_HUB_OFFLINE": "1"}
    return tmp_path / "ollama"


@pytest.fixture
def tiny(tmp_path):
    return write_gguf(tmp_path / "tiny.gguf")


@pytest.fixture
def large(tmp_path):
    """Llama-3.1-8B in Q4_0, which is 4.2 GiB."""
    return write_model(tmp_path / "large.gguf", replace(MODELS["llama-3.1-8b"], layers=32))


def memory_of(memprof, *model):
    return memprof.runs(SMALL, "--model", *model)[0]["memory"]


def codes_of(run):
    return [finding["code"] for finding in run.get("findings", [])]


def fit(memprof, *flags):
    return json.loads(memprof("fit --json", *flags).stdout)["results"]


def test_a_file_implies_the_runtime_and_its_figures_are_labelled(memprof, tmp_path):
    path = write_model(tmp_path / "no-ending", MODELS["llama-3.2-1b"], lambda name: "Q8_0")
    [run] = memprof.runs(SMALL, "--model", path)
    assert (run["workload"]["runtime"], run["engine"]["name"]) == ("llama.cpp", "libllama")
    assert not run["warnings"]
    buffers = buffers_of(run)
    # As a real T4 logged them.
    assert (buffers["cuda0_model"], buffers["cuda0_kv"]) == pytest.approx((1252.41, 128), abs=0.02)
    report = memprof.report()
    assert re.search(r"FITS: .* in llama.cpp \d", report)
    assert re.search(r"Buffers, MiB CUDA0 host model 1252.4 266.2", report)
    assert "new tokens" not in report


def test_layers_move_with_their_cache(memprof, large):
    whole, part, none = (
        buffers_of(memprof.runs(SMALL, "--model", large, f"--gpu-layers {n}")[0])
        for n in (99, 9, 0)
    )
    assert (whole["cuda0_kv"], part["cuda0_kv"], none["cuda0_kv"]) == (512, 128, 0)
    assert part["host_kv"] == 384
    assert part["cuda0_model"] + part["host_model"] == pytest.approx(none["host_model"])


def test_heads_without_a_flash_kernel_get_eager_attention(memprof, tmp_path):
    path = write_model(tmp_path / "m.gguf", replace(MODELS["mistral-7b"], head=160))
    assert codes_of(memprof.runs(SMALL, "--model", path)[0]) == ["no_flash_attention"]


def test_compare_sees_a_larger_file(memprof, tmp_path):
    for kind in ("Q4_0", "Q8_0"):
        path = write_model(tmp_path / "m.gguf", MODELS["mistral-7b"], lambda name, k=kind: k)
        memprof("run", SMALL, f"-o {kind}.json --model", path)
    memprof("compare Q4_0.json Q4_0.json")
    memprof("compare Q4_0.json Q8_0.json", status=1)


def test_a_split_model_is_whole_from_any_part(memprof, tiny, tmp_path):
    write_gguf(tmp_path / "split.gguf", split_max_tensors=20)
    parts = sorted(tmp_path.glob("split-*"))
    assert len(parts) == 3
    assert memory_of(memprof, parts[0]) == memory_of(memprof, parts[2]) == memory_of(memprof, tiny)
    parts[1].unlink()
    assert "its part 2" in memprof.refusal("run --model", parts[0])


def test_fit_finds_the_longest_context_and_prints_its_flags(memprof, large):
    flags = "--gpu t4 --margin 0 --batch 2 --kv-dtype q8_0 --ubatch 4096 --model", large
    [result] = fit(memprof, *flags)
    context = result["context"]
    assert (result["gpu_layers"], result["too_large"]) == (33, context + 256)
    both = f"--context {context},{context + 256}"
    runs = memprof.runs(flags[0].replace("--margin 0", both), large)
    assert [run["status"] for run in runs] == ["ok", "out_of_memory"]
    text = " ".join(memprof("fit", *flags).stdout.split())
    assert f"-c {2 * context} -np 2 -ngl 33 -ub 4096 -b 4096 -ctk q8_0 -ctv q8_0" in text
    assert "OLLAMA_NUM_PARALLEL=2 OLLAMA_KV_CACHE_TYPE=q8_0" in text
    assert f"num_ctx {context}, num_batch 4096, num_gpu 33" in text


@pytest.mark.parametrize("context", ["", "--context 4k"])
def test_fit_leaves_to_the_host_some_layers_of_a_model_that_is_too_large(context, memprof, large):
    card = "--gpu t4 --gpu-memory 3GiB --model", large
    [result] = fit(memprof, "--margin 0", context, *card)
    layers = result["gpu_layers"]
    assert result["context"] == 4096
    assert 0 < layers < 33
    # --fit is told to leave room for scratch and for the verdict's error, which is a few layers.
    [fits], [fails] = (
        memprof.runs(f"--context 4k --gpu-layers {n}", *card) for n in (layers, layers + 4)
    )
    assert (fits["status"], fails["status"]) == ("ok", "out_of_memory")
    [safe] = fit(memprof, context, *card)
    advised = memprof.profile("--context 4k", *card, advice=True)["recommendations"]
    assert safe["command"] in [one.get("command") for one in advised]
    assert (safe["searched"], safe["all_layers"]) == ("gpu_layers", 33)
    assert safe["host_bytes"] > result["host_bytes"]
    [row] = csv.DictReader(memprof("fit --margin 0 --format csv", *card).stdout.splitlines())
    assert row["gpu_layers"] == str(layers)


def test_fit_counts_layers_where_only_a_tiny_context_would_fit(memprof, large):
    [run] = memprof.runs("--gpu t4 --context 1k --model", large)
    size = run["device"]["capacity_bytes"] - run["memory"]["headroom_bytes"]
    [result] = fit(memprof, f"--margin 0 --gpu t4 --gpu-memory {size}B --model", large)
    assert (result["context"], result["searched"]) == (4096, "gpu_layers")


def test_fit_tries_every_card_and_may_find_nothing(memprof, large):
    assert len(fit(memprof, "--model", large)) > 20
    [result] = fit(memprof, "--gpu t4 --gpu-memory 200MiB --context 4k --model", large)
    assert (result["context"], result["gpu_layers"]) == (4096, None)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("run --dtype int4", "The file fixes"),
        ("run --runtime server", "give no other runtime"),
        ("run --ram 64", "with a unit"),
        ("run --ram-bandwidth fast", "GB/s"),
        ("run --gpu rtx3060,rtx3060", "rtx3060+rtx3060"),
        ("run --gpu rtx3060+", "unknown GPU"),
        ("run --kv-dtype fp8", "q8_0 or q4_0"),
        ("run --kv-dtype q4_0 --attention eager", "flash"),
        ("run --context 32k", "past the limit"),
        ("run --device cpu", "--gpu"),
        ("run --revision main", "hub model"),
        ("fit --tp 1,2", "A+B"),
        ("fit --context 4k --gpu-layers 3", "or --context"),
    ],
)
def test_what_would_be_ignored_is_refused(flags, message, memprof, tiny):
    assert message in memprof.refusal(flags, "--model", tiny)


def test_a_vocabulary_alone_is_refused(memprof, data):
    assert "no tensors" in memprof.refusal("run --model", data / "gguf" / "ggml-vocab-phi-3.gguf")


def test_a_broken_download_is_refused(memprof, tiny):
    whole = tiny.read_bytes()
    for kept in (whole[:100], whole[:-MIB]):
        tiny.write_bytes(kept)
        assert "cut short" in memprof.refusal("run --model", tiny)
    tiny.write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "not a GGUF file" in memprof.refusal("run --model", tiny)
    assert "No such file" in memprof.refusal("run --model models/absent.gguf")


def test_what_llama_cpp_cannot_load_is_refused_with_its_reason(memprof, tmp_path):
    path = write_gguf(tmp_path / "m.gguf", "novel")
    assert "unknown model architecture: 'novel'" in memprof.refusal("run --model", path)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("llama.block_count", 2**31),
        ("llama.attention.head_count", 0),
        ("llama.attention.head_count_kv", 3),
        ("llama.embedding_length", 2**32 - 1),
        ("llama.feed_forward_length", 7),
    ],
)
def test_a_false_header_is_refused(key, value, memprof, tiny):
    whole = bytearray(tiny.read_bytes())
    struct.pack_into("<I", whole, whole.index(key.encode() + b"\4\0\0\0") + len(key) + 4, value)
    tiny.write_bytes(whole)
    assert "cannot s" in memprof.refusal("run", SMALL, "--model", tiny)


@pytest.mark.parametrize("key", [b"tokenizer.ggml.tokens", b"general.tags"])
def test_a_huge_header_is_refused_in_little_memory(key, memprof, tmp_path):
    start = b"GGUF" + struct.pack("<IQQQ", 3, 0, 1, len(key)) + key
    (tmp_path / "m.gguf").write_bytes(start + struct.pack("<IIQ", 9, 10, 200 * MIB))
    os.truncate(tmp_path / "m.gguf", 100 * GIB)
    memprof.launcher = ["prlimit", f"--data={200 * MIB}"]
    assert "far larger than any model's" in memprof.refusal("run --model m.gguf")


def test_a_profile_from_the_rules_keeps_its_buffers(memprof, tiny):
    profile = memprof.profile(SMALL, "--model", tiny)
    [run] = profile["runs"]
    del run["placement"], run["memory"]["host_peak_bytes"]
    run["memory"]["host_buffers"] = {"model": 7 * MIB}
    memprof.write("profile.json", profile)
    assert re.search(r"model 3\.7 7\.0 KV cache 12\.0 -", memprof.report())


def pull(store, name, model, **others):
    """Leaves what `ollama pull` does."""
    (store / "blobs").mkdir(parents=True, exist_ok=True)
    layers = []
    for role, path in ({"model": model} | others).items():
        (store / "blobs" / f"sha256-{role}").unlink(missing_ok=True)
        (store / "blobs" / f"sha256-{role}").symlink_to(path)
        kind = f"application/vnd.ollama.image.{role}"
        layers.append({"mediaType": kind, "digest": f"sha256:{role}"})
    manifest = store / "manifests" / name
    manifest.parent.mkdir(parents=True)
    manifest.write_text(json.dumps({"layers": layers}))
    return manifest


@pytest.mark.parametrize(
    ("manifest", "name"),
    [
        ("registry.ollama.ai/library/tiny/latest", "tiny"),
        ("registry.ollama.ai/library/tiny/1b-q8_0", "Tiny:1b-Q8_0"),
        ("registry.ollama.ai/library/phi3/latest", "phi3 --runtime llama.cpp"),
        ("registry.ollama.ai/someone/tiny/1b", "someone/tiny:1b"),
        ("hf.co/org/tiny/Q8_0", "hf.co/org/tiny:Q8_0"),
    ],
)
def test_a_model_in_ollamas_store(manifest, name, memprof, store, tiny):
    pull(store, manifest, tiny)
    found, expected = memory_of(memprof, name), memory_of(memprof, tiny)
    assert all(found[key] == expected[key] for key in ("weights_bytes", "kv_cache_bytes"))


@pytest.mark.parametrize(
    ("card", "context", "batch"),
    [("rtx4060", 4096, 512), ("rtx4090", 32768, 1024), ("h100", 262144, 2048)],
)
def test_ollama_chooses_its_context_and_batch_by_the_card(
    card, context, batch, memprof, store, large
):
    pull(store, "registry.ollama.ai/library/large/latest", large)
    [run] = memprof.runs(f"--model large --gpu {card}")
    assert (run["workload"]["runtime"], run["workload"]["context"]) == ("ollama", context)
    assert fit(memprof, f"--model large --gpu {card}")[0]["context"] >= min(262144, context + 256)
    flags = f"-c {context} -np 1 -b {batch} -ub {batch}"
    same = memprof(f"check --json --gpu {card} -- llama-server {flags} -m", large).stdout
    assert run["placement"] == json.loads(same)["runs"][0]["placement"]


def test_ollama_takes_its_modelfile_and_one_card_and_one_slot_for_hybrids(memprof, store, tmp_path):
    (tmp_path / "params").write_text('{"num_ctx": 9216, "stop": ["x"]}')
    model = write_published(tmp_path / "m.gguf", "Qwen3.5-4B Q4_K_M")
    pull(store, "registry.ollama.ai/library/qwen/latest", model, params=tmp_path / "params")
    [run] = memprof.runs("--model qwen --gpu rtx3060+rtx3090 --batch 2")
    assert (run["workload"]["context"], run["memory"]["pool_users"]) == (9216, 1)
    assert [bool(card["buffers"]) for card in run["placement"]["cards"]] == [False, True]
    assert run["verdict"] == "does_not_fit"


def test_what_ollama_adds_or_lacks_is_said(memprof, store, tmp_path):
    m = MODELS["gemma-3-4b"]
    projector = write_projector(tmp_path / "p.gguf", m)
    model = write_model(tmp_path / "m.gguf", m)
    manifest = pull(store, "registry.ollama.ai/library/tiny/latest", model, projector=projector)
    assert memory_of(memprof, "tiny")["at_peak"]["other"] > projector.stat().st_size
    write_model(model, m, more={"v.patch_embd.weight": (1024, 1024)})
    assert codes_of(memprof.runs(SMALL, "--model", model)[0]) == ["tower_in_file"]
    assert str(store) in memprof.refusal("run --model tiny:70b")
    manifest.write_text('{"layers": [{}]}')
    assert "pull the model again" in memprof.refusal("run --model tiny")


@pytest.fixture
def hub(memprof, tmp_path, store):
    folder = tmp_path / "repository"
    folder.mkdir()
    # Its vocabulary makes a header that takes several requests.
    write_gguf(folder / "tiny-Q4_K_M.gguf", sizes=(256, 512, 32000, 4, 2))
    write_gguf(folder / "tiny-Q4_K.gguf", layers=2)
    write_gguf(folder / "tiny-Q8_0.gguf", split_max_tensors=20)
    server = FakeHub(folder)
    server.files = {("Q8_0/" if "Q8_0" in n else "") + n: body for n, body in server.files.items()}
    server.folder = folder
    memprof.environment = server.environment(memprof.environment, tmp_path / "home")
    yield server
    server.stop()


@pytest.mark.parametrize(
    ("name", "file"),
    [
        (f"{REPOSITORY}:Q4_K_M", "tiny-Q4_K_M.gguf"),
        (f"hf.co/{REPOSITORY}:q4_k", "tiny-Q4_K.gguf"),
        (f"{REPOSITORY}:Q8_0", "tiny-Q8_0-00001-of-00003.gguf"),
        (f"{REPOSITORY} --runtime llama.cpp", "tiny-Q4_K_M.gguf"),
        (f"{REPOSITORY}:tiny-Q4_K.gguf", "tiny-Q4_K.gguf"),
        (f"hf.co/{REPOSITORY}/blob/main/tiny-Q4_K.gguf?download=true", "tiny-Q4_K.gguf"),
    ],
)
def test_a_hub_model_gives_what_its_file_does(name, file, hub, memprof):
    assert memory_of(memprof, name) == memory_of(memprof, hub.folder / file)


def test_only_the_header_is_read_and_the_token_stays_with_the_hub(hub, memprof, tmp_path):
    memprof.profile(SMALL, f"--model {REPOSITORY}:Q4_K_M", env={"HF_TOKEN": "hf_made_up"})
    stored = [headers for _, _, on_storage, headers in hub.requests if on_storage]
    assert [h["Range"] for h in stored] == ["bytes=0-262143", "bytes=262144-1048575"]
    assert not any("Authorization" in headers for headers in stored)
    assert len(hub.files["tiny-Q4_K_M.gguf"]) > 16 * MIB
    assert not (tmp_path / "home").exists()


def test_storage_that_knows_no_ranges_or_hangs_up(hub, memprof):
    hub.ranges = False
    expected = memory_of(memprof, hub.folder / "tiny-Q4_K_M.gguf")
    assert memory_of(memprof, f"{REPOSITORY}:Q4_K_M") == expected
    hub.cut_at = 1000
    assert "cannot reach" in memprof.refusal(f"run --model {REPOSITORY}:Q4_K_M", status=3)


def test_a_quant_must_name_one_model(hub, memprof):
    message = memprof.refusal(f"run --model {REPOSITORY}:Q2_K")
    assert re.search("no file .* tiny-Q4_K_M.gguf", message)
    assert "00002" not in message
    hub.files["tiny-UD-Q4_K.gguf"] = b"<html>"
    assert "several files" in memprof.refusal(f"run --model {REPOSITORY}:Q4_K")
    assert "not a GGUF" in memprof.refusal(f"run --model {REPOSITORY}:UD-Q4_K")
    assert "not found" in memprof.refusal("run --model org/absent:Q4_K")


def test_a_draft_is_never_taken_for_the_model(hub, memprof):
    model = memory_of(memprof, f"{REPOSITORY}:Q8_0")
    draft = hub.files.pop("tiny-Q4_K.gguf")
    for kind in ("mtp", "dflash", "eagle3", "dspark"):
        hub.files[f"{kind}-tiny-Q8_0.gguf"] = hub.files[f"{kind}-tiny-Q5_K.gguf"] = draft
    assert "no file" in memprof.refusal(f"run --model {REPOSITORY}:Q5_K")
    hub.files["tiny-Q2_K.gguf"] = hub.files.pop("tiny-Q4_K_M.gguf")
    assert memory_of(memprof, f"{REPOSITORY} --runtime llama.cpp") == model


def test_a_projector_and_a_draft_on_the_hub_are_counted(hub, memprof, tmp_path):
    projector = write_projector(tmp_path / "p.gguf", replace(MODELS["gemma-3-4b"], hidden=256))
    hub.files["mmproj-F16.gguf"] = projector.read_bytes()

    def buffers(flags):
        checked = memprof(f"check --json --gpu t4 -- llama-server -hf {REPOSITORY}:Q8_0 {flags}")
        return json.loads(checked.stdout)["runs"][0]["placement"]["cards"][0]["buffers"]

    assert buffers("")["projector"] > projector.stat().st_size
    with_draft = buffers(f"--no-mmproj -hfd {REPOSITORY}:Q4_K")
    assert ("projector" in with_draft, "draft" in with_draft) == (False, True)


def test_fit_ranks_a_repositorys_files_and_fetches_one_vocabulary(hub, memprof):
    sizes = 256, 512, 32000, 4, 2
    hub.files["tiny-Q2_K.gguf"] = write_gguf(hub.folder / "x", sizes=sizes, layers=1).read_bytes()
    hub.files["tiny-Q3_K.gguf"] = b"<html>"
    asked = f"--runtime llama.cpp --gpu t4 --model {REPOSITORY}"
    results = json.loads(memprof("fit --json", asked, status=3).stdout)["results"]
    ranges = [h["Range"] for _, name, stored, h in hub.requests if stored and "Q4_K_M" in name]
    assert "bytes=262144-1048575" not in ranges
    assert [r["file"][5:9] for r in results] == ["Q4_K", "Q2_K", "Q8_0", "Q4_K", "Q3_K"]
    assert "not a GGUF" in results.pop()["error"]
    assert results[1]["new_tokens_per_s"] > results[0]["new_tokens_per_s"]
    for result in results:
        [run] = json.loads(memprof("check --json --gpu t4 --", result["command"]).stdout)["runs"]
        assert run["memory"]["headroom_bytes"] == result["headroom_bytes"]


def test_a_whole_file_in_the_cache_serves_without_the_hub(hub, memprof, tmp_path):
    name, offline = f"{REPOSITORY}:Q4_K", {"HF_HUB_OFFLINE": "1"}
    assert "offline mode" in memprof.refusal("run --model", name, env=offline)
    cache = tmp_path / "home" / "hub" / "models--org--tiny"
    (cache / "snapshots").mkdir(parents=True)
    (cache / "snapshots" / COMMIT).symlink_to(hub.folder)
    (cache / "refs").mkdir()
    (cache / "refs" / "main").write_text(COMMIT)
    write_projector(hub.folder / "mmproj-F16.gguf", replace(MODELS["gemma-3-4b"], hidden=256))
    [run] = memprof.runs(SMALL, "--model", name, env=offline)
    assert "projector" in run["placement"]["cards"][0]["buffers"]
    assert not hub.requests
    hub.refusal = 429, {"Retry-After": 60}
    assert "Using the cached copy" in memprof("run", SMALL, "--model", name).stderr

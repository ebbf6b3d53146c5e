"""GGUF models on a home machine: its cards and RAM, experts on the CPU, companions and speed."""

import json
import re
import shlex
import subprocess
from pathlib import Path

import pytest
from gguf_models import MODELS, with_mtp, write_adapter, write_model, write_projector
from gguf_published import PUBLISHED, write_published
from harness import BUILD, GIB, MIB
from top_harness import fleet

FLAGS = Path(__file__).parents[3] / "models" / "runtimes" / "llama_cpp" / "flags.json"


@pytest.fixture
def published(memprof):
    return lambda name: write_published(memprof.folder / "m.gguf", name)


def checked(memprof, machine, flags, status=0):
    command = flags if flags.startswith("llama-server") else f"llama-server -m m.gguf {flags}"
    done = memprof(f"check --json {machine} --", *map(Path, shlex.split(command)), status=status)
    return json.loads(done.stdout)["runs"][0]


def on_card(run, index=0):
    return {k: v / MIB for k, v in run["placement"]["cards"][index]["buffers"].items()}


def fitted(memprof, flags):
    [result] = json.loads(memprof("fit --json --model m.gguf", flags).stdout)["results"]
    return result


def rate(run, name="early_decode"):
    [phase] = [phase for phase in run["phases"] if phase["name"] == name]
    return 1e3 * phase["tokens"] / phase["time"]["median_ms"]


def test_the_compute_buffer_is_a_current_builds_and_the_server_has_four_slots(memprof, published):
    published("Qwen3.5-4B Q4_K_M")
    [run] = memprof.runs("--model m.gguf --gpu rtx4060 --context 8k")
    assert on_card(run)["compute"] == pytest.approx(82, abs=0.5)
    one_slot = checked(memprof, "--gpu rtx4060", "-c 8192 -np 1")
    assert on_card(run)["recurrent_state"] == 4 * on_card(one_slot)["recurrent_state"] == 201
    assert run["memory"]["host_buffers"]["prompt_cache"] == 8 * GIB


EXPERTS_ON_HOST = "-c 248832 -ctk q8_0 -ctv q8_0 -np 1 --n-cpu-moe 35 -ub 2048"


def test_experts_on_the_host_fit_as_they_did_on_a_real_card(memprof, published):
    published("Qwen3.6-35B-A3B UD-Q4_K_M")
    run = checked(memprof, "--gpu rtx3060", EXPERTS_ON_HOST)
    assert run["memory"]["kv_cache_bytes"] / MIB == pytest.approx(2644, rel=0.002)
    # That build kept logits for a whole ubatch, and so does the server for so long a draft.
    as_built = f"{EXPERTS_ON_HOST} --spec-type draft-simple --spec-draft-n-max 2047"
    assert on_card(checked(memprof, "--gpu rtx3060", as_built))["compute"] == pytest.approx(
        1992, rel=0.02
    )
    found = fitted(memprof, "--gpu rtx3060 --context 248832 --kv-dtype q8_0")
    assert re.fullmatch(r"llama-server -m m.gguf .*-ub 2048 .*-fitt \d+", found["command"])
    assert (found["gpu_layers"], found["new_tokens_per_s"] > rate(run)) == (41, True)
    again = checked(memprof, "--gpu rtx3060", found["command"])
    assert again["memory"]["headroom_bytes"] == found["headroom_bytes"]


@pytest.mark.xfail(strict=True, reason="1,762 MiB: 1.0's server keeps logits for one token a slot")
def test_that_cards_compute_buffer_with_its_own_flags(memprof, published):
    published("Qwen3.6-35B-A3B UD-Q4_K_M")
    compute = on_card(checked(memprof, "--gpu rtx3060", EXPERTS_ON_HOST))["compute"]
    assert compute == pytest.approx(1992, rel=0.05)


def test_overrides_add_up_and_the_first_that_matches_wins(memprof, published):
    published("gpt-oss-20b MXFP4")

    def model(flags):
        return on_card(checked(memprof, "--gpu h100", f"-c 4096 -ngl 99 {flags}"))["model"]

    assert model(r"-ot 'blk\.0\..*exps=CPU' -ot 'blk\.1\..*exps=CPU'") == model("-ncmoe 2")
    keep = r"-ot 'blk\.0\..*exps=CUDA0'"
    assert model(f"{keep} -cmoe") > model(f"-cmoe {keep}") == model("-cmoe")


def test_a_command_whose_own_placement_fails_gets_one_that_fits(memprof, published):
    published("Qwen3-30B-A3B Q4_K_M")

    def corrected(machine, flags):
        done = memprof(f"check --json {machine} -- llama-server -m m.gguf {flags}", status=1)
        advice = json.loads(done.stdout)["recommendations"]
        command = next(one["command"] for one in advice if one["goal"] == "fit")
        checked(memprof, machine, command)
        return command

    count = int(
        corrected("--gpu rtx3060", "-c 16384 -ngl 99 --n-cpu-moe 10").split("moe ")[1].split()[0]
    )
    checked(memprof, "--gpu rtx3060", f"-c 16384 -ngl 99 -ncmoe {count - 3}", status=1)
    assert "-ngl 40" not in corrected("--gpu rtx3060", "-c 16384 -ngl 40")
    assert "-ts 3,1" not in corrected("--gpu rtx3060+rtx3090", "-c 16384 -ngl 99 -ts 3,1")
    assert "-c 8192" in corrected("--gpu rtx3090 --context 8k", "-c 0 -ngl 99")


def test_fit_sizes_one_slot_for_one_user(memprof, published):
    published("unsloth/gemma-4-31B Q4_K_M")
    found = fitted(memprof, "--gpu rtx3090")
    assert "-np 1" in found["command"]
    checked(memprof, "--gpu rtx3090", found["command"].replace("-np 1", ""), status=1)


def test_two_cards_give_up_their_pipeline_before_they_fail(memprof, published):
    published("unsloth/Qwen3.6-27B Q4_K_M")
    flags = "-c 65536 -ngl 99 -ub 2048 -np 1"
    tight, roomy = (checked(memprof, f"--gpu 2x{card}", flags) for card in (3060, 3090))
    assert on_card(tight)["compute"] < on_card(roomy)["compute"] / 2


def test_a_server_of_embeddings_has_no_rates(memprof, published):
    published("Llama 3 8B Q4_K - Medium")
    assert not checked(memprof, "--gpu t4", "--embedding --pooling mean")["phases"]


def test_what_this_release_would_not_take_is_said(memprof, published):
    published("Llama 3 8B Q4_K - Medium")
    assert "no longer takes --no-mmap" in checked(memprof, "--gpu t4", "--no-mmap")["warnings"][0]
    refused = memprof.refusal("check --gpu t4 -- llama-server -m m.gguf -ot ffn=CUDA1")
    assert "unknown buffer type" in refused
    checked(memprof, "--gpu t4 --context 32k", "--override-kv llama.context_length=int:32768")


def test_ram_is_a_limit(memprof, published):
    published("gpt-oss-120b MXFP4")
    asked = "--gpu rtx4090 --context 8k --ram"
    assert "more RAM" in fitted(memprof, f"{asked} 32GB")["refusal"]
    tight = fitted(memprof, f"{asked} 44GB")
    assert 0 < int(re.search(r"-cram (\d+)", tight["command"])[1]) < 8192
    assert checked(memprof, "--gpu rtx4090 --ram 44G", tight["command"])["verdict"] == "fits"
    filled = checked(memprof, "--gpu rtx4090 --ram 44G", "-c 8192", status=1)
    assert "once its caches of prompts have filled" in filled["error"]
    assert "-cram" not in fitted(memprof, f"{asked} 64G")["command"]


def test_a_dgx_sparks_memory_is_also_its_hosts(memprof, published):
    published("Llama 3 70B F16")
    assert "more RAM" in checked(memprof, "--gpu dgx-spark", "-c 4096", status=1)["error"]
    checked(memprof, "--gpu h100-nvl", "-c 4096")


def test_each_card_must_hold_its_own_part(memprof, published):
    published("unsloth/gemma-4-31B Q4_K_M")
    run = checked(memprof, "--gpu rtx3060+rtx3090", "-c 4096 -ngl 99 -ts 3,1", status=1)
    assert "more than CUDA0 (rtx3060) has" in run["error"]
    assert run["memory"]["footprint_bytes"] < run["device"]["capacity_bytes"]
    assert run["memory"]["headroom_bytes"] < 0


def test_fit_fills_the_fastest_card_first(memprof, published):
    published("unsloth/gemma-4-31B Q4_K_M")
    machine = "--gpu rtx3060+rtx3090"
    assert "-dev CUDA1" in fitted(memprof, f"{machine} --context 4k")["command"]
    found = fitted(memprof, f"{machine} --context 64k")
    assert found["new_tokens_per_s"] > 1.05 * rate(checked(memprof, machine, "-c 65536 -ngl 99"))
    assert rate(checked(memprof, machine, found["command"])) == found["new_tokens_per_s"]


def test_with_no_card_named_it_is_this_machine(memprof, published):
    published("Llama 3 8B Q4_K - Medium")
    [run] = memprof.runs("--model m.gguf --context 4k", env=fleet(2))
    total_kib = int(Path("/proc/meminfo").read_text().split()[1])
    assert (len(run["placement"]["cards"]), run["device"]["ram_bytes"]) == (2, 1024 * total_kib)
    assert "--gpu is required" in memprof.refusal("check -- llama-server -m m.gguf", env=fleet(0))


def test_companions_are_counted(memprof):
    m = MODELS["gemma-3-4b"]
    write_model(memprof.folder / "m.gguf", m)
    projector = write_projector(memprof.folder / "p.gguf", m).stat().st_size / MIB
    adapter = write_adapter(memprof.folder / "a.gguf", m, 64).stat().st_size / MIB
    flags = "-c 4096 --mmproj p.gguf --lora a.gguf --lora-scaled a.gguf:0.5 -md m.gguf"
    buffers = on_card(checked(memprof, "--gpu t4", flags))
    assert projector < buffers["projector"] < 1.5 * projector
    assert buffers["adapters"] == pytest.approx(2 * adapter, rel=0.01)
    assert buffers["draft"] > buffers["model"] + buffers["kv_cache"]
    off_card = checked(memprof, "--gpu t4", "-c 4096 --mmproj p.gguf --no-mmproj-offload")
    assert off_card["memory"]["host_buffers"]["projector"] > projector * MIB
    assert "absent.gguf" in memprof.refusal(
        "check --gpu t4 -- llama-server -m m.gguf -md absent.gguf"
    )


@pytest.mark.parametrize("flag", ["--mmproj", "-md", "--lora", "-hfd"])
def test_a_companions_address_keeps_its_password(flag, memprof, published):
    published("Qwen3.5-0.8B Q8_0")
    command = f"llama-server -m m.gguf {flag} https://me:hunter2@example.invalid/x.gguf"
    refused = memprof.refusal("check --gpu t4 --", command)
    assert "a password or a query" in refused
    assert "hunter2" not in refused


def test_a_draft_that_is_not_read_is_not_passed_over(memprof, published):
    published("Qwen3.5-0.8B Q8_0")
    assert "with -md" in memprof.refusal("check --gpu t4 -- llama-server -m m.gguf -hfd org/draft")


def test_mtp_takes_a_layer_and_a_context_of_its_own(memprof):
    write_model(memprof.folder / "m.gguf", with_mtp(PUBLISHED["qwen3.5-4b"]))
    plain, drafting = (
        on_card(checked(memprof, "--gpu t4", f"-c 8192 {flags}"))
        for flags in ("", "--spec-type draft-mtp")
    )
    assert drafting["model"] > plain["model"]
    assert plain["kv_cache"] / 8 < drafting["draft"] < plain["model"] / 10


def test_speed_follows_the_bandwidth_that_holds_the_weights(memprof, published):
    published("Llama 3 8B Q4_K - Medium")
    # Measured, by XiongjieDai/GPU-Benchmarks-on-LLM-Inference: 131 tokens a second.
    whole = checked(memprof, "--gpu rtx4090", "-c 8192")
    assert rate(whole) == pytest.approx(131, rel=0.15)
    assert rate(whole, "decode") < rate(whole) < rate(whole, "prefill")
    slow, fast = (
        rate(checked(memprof, f"--gpu rtx4090 --ram-bandwidth {gb}", "-c 8192 -ngl 0"))
        for gb in (50, 100)
    )
    assert fast / slow == pytest.approx(2, rel=0.02)


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("rtx3070", "rtx3070"),
        ("RTX 4070 Ti SUPER", "rtx4070ti-super"),
        ("L4 24GB", "l4"),
        ("NVIDIA A100-PCIE-40GB", "a100-pcie-40gb"),
        ("NVIDIA A100-SXM4-40GB", "a100-40gb"),
        ("GeForce RTX 3060 12G", "rtx3060"),
        ("4060 Ti", "rtx4060ti"),
        ("RTX 4060 Ti 8GB GDDR6", "rtx4060ti-8gb"),
        ("Tesla P40", "p40"),
    ],
)
def test_cards_are_known_by_their_names(name, key, memprof, published):
    published("Qwen3.5-0.8B Q8_0")
    assert memprof.runs("--model m.gguf --context 1k --gpu", Path(name))[0]["device"]["gpu"] == key


def test_old_cards_and_machines_are_for_gguf_alone(memprof):
    assert "GGUF models alone" in memprof.refusal("run --model phi3 --gpu p40")
    assert "--tp" in memprof.refusal("run --model phi3 --gpu t4+t4")
    assert "llama.cpp" in memprof.refusal("run --model phi3 --gpu t4 --ram 64G")


def test_the_table_has_every_flag_and_variable_of_the_pinned_llama_server():
    table = json.loads(FLAGS.read_text())
    rows = [row for group in ("harmless", "secret", "refused") for row in table[group]]
    rows += [row["flag"] for row in table["modelled"]]
    ours = {name.strip("!$") for row in rows for name in row.split()[0].split(",")}
    listed = subprocess.check_output(
        [BUILD / "lib" / "memprof" / "memprof-llama", "--flags"], text=True
    )
    theirs = {name for line in listed.splitlines() for name in re.split("[\t,]", line)[:-1] if name}
    start_nothing = "-h --help --usage --version -cl --cache-list --completion-bash --list-devices"
    assert theirs - ours == set(start_nothing.split())

"""What memprof top finds inside an LLM process."""

import csv
import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from gguf_files import write_gguf
from harness import GIB, MIB, free_port
from top_harness import ON_GPU, FakeServer, Top, fleet, running, wait_until

QWEN = {
    "architectures": ["Qwen2ForCausalLM"],
    "model_type": "qwen2",
    "hidden_size": 896,
    "intermediate_size": 4864,
    "num_attention_heads": 14,
    "num_key_value_heads": 2,
    "num_hidden_layers": 24,
    "max_position_embeddings": 32768,
    "vocab_size": 151936,
    "tie_word_embeddings": True,
    "torch_dtype": "bfloat16",
}
QWEN_PARAMETERS = 494_032_768
QWEN_TOKEN_BYTES = 24 * 2 * 2 * 64 * 2


@pytest.fixture
def top(tmp_path):
    return Top(tmp_path)


@pytest.fixture(scope="session")
def llama_server():
    """From the PATH, or from conda-forge."""
    if found := shutil.which("llama-server"):
        return found
    caches = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
    prefix = Path(os.environ.get("MEMPROF_CACHE", caches / "memprof")) / "llama-cpp"
    program = prefix / "bin" / "llama-server"
    installer = shutil.which("micromamba") or shutil.which("conda")
    if installer and not program.exists():
        options = ["-y", "-q", "--override-channels", "-c", "conda-forge", "llama.cpp=*=cpu*"]
        subprocess.run([installer, "create", "-p", prefix, *options], check=False)
    if not program.exists():
        pytest.skip("llama-server is not installed, and cannot be had from conda-forge")
    return program


@contextmanager
def serving(program, model, flags, env=None):
    log = model.with_suffix(".log")
    command = [program, "-m", model.name, "--port", free_port(), "-t", 1, "-ngl", 0, *flags.split()]
    environment = os.environ | (env or {})
    with (
        log.open("w") as output,
        running(command, cwd=model.parent, stdout=output, stderr=output, env=environment) as server,
    ):
        wait_until(lambda: "listening on" in log.read_text() or server.poll(), log.read_text)
        assert server.poll() is None, log.read_text()
        yield server.pid, log.read_text()


def logged(log, kind):
    """What the last load says; those before it are rehearsals."""
    sizes = re.findall(rf"{kind} buffer size = +([\d.]+) MiB", log.split("loaded meta data")[-1])
    return sum(map(float, sizes)) * MIB


def inspect(top, pid, *flags, **options):
    (process,) = top.once(f"--pid {pid}", *flags, **options)["processes"]
    return process["llm"]


def figures(llm, evidence):
    found = {}
    for figure in llm["figures"]:
        if figure["evidence"] == evidence:
            found[figure["bucket"]] = found.get(figure["bucket"], 0) + figure["bytes"]
    return found


@pytest.mark.parametrize(
    ("architecture", "flags", "variables"),
    [
        ("llama", "-c 2048", {}),
        ("llama", "-c 8192", {}),
        ("llama", "-ctk q8_0 -ctv q4_0 -fa on -np 2", {"LLAMA_ARG_CTX_SIZE": "8192"}),
        ("llama", "", {}),
        ("gemma3", "-c 2048", {}),
        ("gemma3", "-c 8192", {}),
        ("gemma3", "-c 5000 -np 3", {}),
        ("gemma3", "-c 9000 -np 2 -kvu -ub 128 -ctk q8_0", {}),
        ("gemma3", "-c 8192 --swa-full", {}),
    ],
)
def test_estimates_are_within_one_percent_of_llama_servers_log(
    top, tmp_path, llama_server, architecture, flags, variables
):
    model = write_gguf(tmp_path / "m.gguf", architecture, layers=12, window=512)
    with serving(llama_server, model, f"{flags} -lv 4", variables) as (pid, log):
        llm = inspect(top, pid)
    truth = {"weights": logged(log, "model"), "kv_cache": logged(log, "KV")}
    assert min(truth.values()) > MIB
    assert figures(llm, "estimate") == pytest.approx(truth, rel=0.01)
    compute = logged(log, "compute") + logged(log, "output")
    assert figures(llm, "load_log") == pytest.approx(truth | {"compute": compute}, abs=2)
    assert figures(llm, "server_api") == {"weights": figures(llm, "estimate")["weights"]}
    assert (llm["architecture"], llm["requests_running"], llm["notes"]) == (architecture, 0, [])


def test_a_quiet_llama_server_with_a_key_and_a_model_in_shards(top, tmp_path, llama_server):
    write_gguf(tmp_path / "m.gguf", split_max_tensors=25)
    model = tmp_path / "m-00001-of-00003.gguf"
    with serving(llama_server, model, "-c 4096 --api-key hunter2 -lv 3") as (pid, _):
        llm = inspect(top, pid, "--record run.jsonl")
        text = top(f"--pid {pid}").stdout
        (row,) = csv.DictReader(top(f"--once --format csv --pid {pid}").stdout.splitlines())
    assert "--api-key ***" in " ".join(text.split())
    assert "hunter2" not in text + (tmp_path / "run.jsonl").read_text()
    assert figures(llm, "estimate")["kv_cache"] == int(row["estimate_kv_cache_bytes"]) == 12 * MIB
    on_disk = sum(shard.stat().st_size for shard in tmp_path.glob("*.gguf"))
    assert figures(llm, "estimate")["weights"] == pytest.approx(on_disk, rel=0.01)
    assert "wants an API key" in " ".join(llm["notes"])
    assert re.search(r"KV cache .* (estimate|load log)", text)


def test_the_public_load_log_beside_measured_vram(top, tmp_path, data):
    log = data / "telemetry" / "llama_cpp" / "server_b8680_metal_gemma4.log"
    with FakeServer(tmp_path, "llama-server", {}).running(env=ON_GPU) as server:
        # The hundredth process holds 10,000 MiB.
        pids = [*[1 << 23] * 99, server.pid]
        llm = inspect(top, server.pid, "--load-log", log, env=fleet(1, pids))
    found = {(f["bucket"], f["location"]): f["bytes"] / MIB for f in llm["figures"]}
    on_gpu = {
        "weights": 7798.32,
        "projector": 945.51,
        "kv_cache": 1024 + 40,
        "compute": 517.5 + 101.27,
    }
    on_host = {"weights": 680, "compute": 1 + 140.02 + 6.77}
    assert found == pytest.approx(
        {(k, "gpu"): v for k, v in on_gpu.items()} | {(k, "host"): v for k, v in on_host.items()}
    )
    assert llm["unexplained_gpu_bytes"] / MIB == pytest.approx(10_000 - sum(on_gpu.values()))
    assert llm["model"].endswith("gemma-4-E4B-it-Q8_0.gguf")
    assert llm["context_tokens"] == 65536


@pytest.mark.parametrize(
    ("log", "command", "server", "gibibytes"),
    [
        ("ollama-engine.log", "ollama runner", "Ollama", (7.0, 912.2 / 1024, 2.9)),
        ("sglang.log", "sglang serve", "SGLang", (67.56 + 1.58, 33.18, 6.29)),
    ],
)
def test_the_public_logs_of_other_servers(top, tmp_path, data, log, command, server, gibibytes):
    program, verb = command.split()
    with FakeServer(tmp_path, program, {}).running(verb) as fake:
        llm = inspect(top, fake.pid, "--load-log", data / "cases" / log)
    assert llm["server"] == server
    on_gpu = {f["bucket"]: f["bytes"] / GIB for f in llm["figures"] if f["location"] == "gpu"}
    assert on_gpu == pytest.approx(
        dict(zip(["weights", "kv_cache", "compute"], gibibytes, strict=True))
    )


def test_files_that_give_no_estimate(top, tmp_path):
    (tmp_path / "empty.gguf").write_bytes(b"GGUF\3" + bytes(19))
    whole = write_gguf(tmp_path / "whole.gguf").read_bytes()
    (tmp_path / "cut.gguf").write_bytes(whole[: len(whole) // 2])
    os.mkfifo(tmp_path / "pipe.gguf")
    for model, reason in {
        tmp_path / "empty.gguf": "holds no tensors",
        tmp_path / "cut.gguf": "cut short",
        tmp_path / "pipe.gguf": "no estimate from the model's file",
    }.items():
        with FakeServer(tmp_path, "llama-server", {}).running("-m", model, "-c", 512) as server:
            llm = inspect(top, server.pid)
        assert (llm["figures"], llm["model_evidence"]) == ([], "command_line")
        assert reason in " ".join(llm["notes"])


def test_the_log_of_another_model_is_left_out(top, tmp_path):
    log = tmp_path / "shared.log"
    log.write_text("srv load_model: loading model 'b.gguf'\nx: CUDA0 model buffer size = 9 MiB")
    server = FakeServer(tmp_path, "llama-server", {})
    with log.open("a") as output:
        with server.running("-m", "b.gguf", stderr=output):
            assert figures(inspect(top, server.pid), "load_log") == {"weights": 9 * MIB}
        with server.running("-m", "a.gguf", stderr=output):
            llm = inspect(top, server.pid)
    assert llm["figures"] == []
    assert "another model" in " ".join(llm["notes"])


def test_a_sleeping_server_holds_nothing_and_is_not_woken(top, tmp_path):
    server = FakeServer(tmp_path, "llama-server", {"/props": {"is_sleeping": True}})
    with server.running("-m", write_gguf(tmp_path / "m.gguf"), "--sleep-idle-seconds", 5):
        assert inspect(top, server.pid)["figures"] == []
    assert set(server.requests()) == {"GET /v1/models None", "GET /props None"}


@pytest.mark.parametrize(("name", "blocks"), [("qwen2.5", 101625), ("qwen1.5", 2452)])
def test_a_vllm_worker_through_its_server_and_the_hub_cache(top, tmp_path, data, name, blocks):
    scrape = (data / "telemetry" / "vllm" / f"metrics_{name}-0.5b.prom").read_text()
    scrape = re.sub(r"(?m)^(vllm:kv_cache_usage_perc.*) 0.0$", r"\1 0.25", scrape)
    repository = tmp_path / "hub" / "models--org--model"
    (repository / "snapshots" / "abc").mkdir(parents=True)
    (repository / "snapshots" / "abc" / "config.json").write_text(json.dumps(QWEN))
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text("abc")
    server = FakeServer(tmp_path, "vllm", {"/metrics": scrape, "/v1/models": 401})
    variables = {"WORKER": "VLLM::EngineCore", "HF_HUB_CACHE": str(tmp_path / "hub")}
    flags = ["--port", free_port(), "--max-model-len", "8K", "--api-key", "hunter2"]
    with server.running("serve", "org/model", *flags, env=variables):
        llm = inspect(top, server.pid)
    assert llm["model"].lower().startswith(f"qwen/{name}-0.5b")
    assert (llm["requests_running"], llm["requests_waiting"], llm["kv_used_pct"]) == (0, 0, 25)
    assert llm["context_tokens"] == 8192
    pool = blocks * 16 * QWEN_TOKEN_BYTES
    assert figures(llm, "estimate") == {"weights": 2 * QWEN_PARAMETERS, "kv_cache": pool}
    assert set(server.requests()) == {"GET /metrics None", "GET /v1/models None"}


def test_a_script_is_estimated_from_its_config_and_never_asked(top, tmp_path):
    config = QWEN | {"architectures": ["MistralForCausalLM"], "model_type": "mistral"}
    (tmp_path / "config.json").write_text(json.dumps(config | {"sliding_window": 1000}))
    script = FakeServer(tmp_path, "generate.py", {})
    with script.running("--model", tmp_path, "--max-length", 4096, "--kv-cache-dtype", "fp8"):
        llm = inspect(top, script.pid)
    assert figures(llm, "estimate")["kv_cache"] == 1000 * QWEN_TOKEN_BYTES // 2
    assert "no proof" in " ".join(llm["notes"])
    with script.running("--model", "resnet50"):
        assert inspect(top, script.pid) is None
    assert script.requests() == []


def test_a_port_that_the_server_only_names_is_not_asked(top, tmp_path):
    with FakeServer(tmp_path, "bystander.py", {}).running() as bystander:
        (tmp_path / "llama-server").write_text("print(flush=True); input()")
        command = [sys.executable, tmp_path / "llama-server", "--port", bystander.port]
        with running(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
            server.stdout.readline()
            assert "was not asked" in inspect(top, server.pid)["notes"][0]
    assert bystander.requests() == []


@pytest.mark.parametrize(
    ("answer", "note"), [(None, "Timeout"), (302, "status 302"), ("<html>", "not JSON")]
)
def test_a_server_that_answers_badly(top, tmp_path, answer, note):
    server = FakeServer(tmp_path, "ollama", {"/api/ps": answer})
    with server.running("serve"):
        # Nor does a proxy get the request: this one is the same server, which would note the URL.
        llm = inspect(
            top, server.pid, env={"http_proxy": f"127.0.0.1:{server.port}", "no_proxy": ""}
        )
    assert note in llm["notes"][0]
    assert set(server.requests()) == {"GET /api/ps None"}


def test_ollama_says_which_model_only_when_it_has_one(top, tmp_path):
    model = {"name": "gemma3:4b", "size": 600, "size_vram": 500, "context_length": 4096}
    server = FakeServer(tmp_path, "ollama", {"/api/ps": {"models": [model]}})
    with server.running("serve", env={"WORKER": "ollama runner"}):
        llm = inspect(top, server.pid)
        assert (llm["model"], llm["model_evidence"]) == ("gemma3:4b", "server_api")
        assert [(f["location"], f["bytes"]) for f in llm["figures"]] == [
            ("gpu", 500),
            ("host", 100),
        ]
        server.answer({"/api/ps": {"models": [model, model | {"name": "phi4"}]}})
        llm = inspect(top, server.pid)
    assert (llm["model"], llm["figures"]) == (None, [])
    assert "gemma3:4b, phi4" in llm["notes"][0]

"""`memprof check`, and `fit` and `plan` with an engine's own command."""

import json
import shlex
from collections import UserString as Whole

import gguf_models
import pytest
from harness import check_profile

QWEN = "vllm serve Qwen/Qwen3-8B"
KEY = "sk-do-not-keep"


def check(memprof, flags, command, status=0, **options):
    words = map(Whole, shlex.split(command))
    return check_profile(
        json.loads(memprof("check --json", flags, "--", *words, status=status, **options).stdout)
    )


def corrections(profile):
    return [
        one["command"]
        for one in profile["recommendations"]
        if one["goal"] == "fit" and "command" in one
    ]


@pytest.fixture(scope="module")
def gguf(tmp_path_factory):
    return gguf_models.write_model(
        tmp_path_factory.mktemp("gguf") / "m.gguf", gguf_models.MODELS["llama-3.2-1b"]
    )


def test_a_command_gives_what_our_flags_do_and_saves_nothing(memprof):
    [run] = check(memprof, "--gpu l4", f"{QWEN} --dtype half --max-model-len 32k -tp 2")["runs"]
    assert not list(memprof.folder.iterdir())
    [ours] = memprof.runs(
        "--model qwen3-8b --runtime vllm --gpu l4 --dtype fp16 --context 32000 --tp 2"
    )
    assert (run["memory"], run["verdict"]) == (ours["memory"], "fits")
    assert run["memory"]["pool_users"] == run["memory"]["kv_pool_tokens"] // 32000


@pytest.mark.parametrize(
    ("flags", "command", "cause"),
    [
        ("--gpu l4", f"{QWEN} --port 80", "one request needs"),
        ("--gpu t4", f"{QWEN} --max-model-len 4k", "leave no KV cache"),
        ("--gpu h100", f"{QWEN} --max-model-len 64k", "past the model's limit of 40960"),
        ("--gpu h100", f"{QWEN} -q awq", "not this checkpoint's format"),
        ("--gpu t4", "vllm serve Qwen/Qwen3-0.6B --dtype bfloat16", "no BF16"),
        ("--gpu t4", "vllm serve Qwen/Qwen3-0.6B --kv-cache-dtype fp8_e5m2", "no FP8 KV cache"),
        ("--gpu h100 --users 9", f"{QWEN} --max-model-len 4k --max-num-seqs 8", "only 8 users"),
        ("--gpu l4 --users 4 --context 2k", QWEN, "one request needs"),
        (
            "--gpu l4 --runtime vllm@0.19",
            f"{QWEN} --max-model-len 4k --gpu-memory-utilization 1.0",
            "is free",
        ),
        ("--gpu h100", f"{QWEN} --max-num-seqs 512 --max-num-batched-tokens 256", "at least"),
    ],
)
def test_a_failure_has_its_cause_and_each_correction_passes(memprof, flags, command, cause):
    profile = check(memprof, flags, command, status=1)
    assert cause in profile["runs"][0]["error"]
    assert corrections(profile)
    for corrected in corrections(profile):
        assert ("--port 80" in corrected) == ("--port 80" in command)
        check(memprof, flags, corrected)


def test_a_server_starts_at_its_own_length_whatever_its_users_need(memprof):
    command = f"{QWEN} --max-model-len 16384"
    whole = check(memprof, "--gpu h100", command)["runs"][0]["memory"]
    short = check(memprof, "--gpu h100 --context 4k", command)["runs"][0]["memory"]
    assert short["kv_pool_bytes"] == whole["kv_pool_bytes"]
    assert short["pool_users"] // 4 == whole["pool_users"]
    assert "past the command's" in memprof.refusal("check --gpu h100 --context 32k --", command)


def test_the_variable_lets_a_length_pass_the_models_limit(memprof):
    command = f"{QWEN} --max-model-len 64k"
    check(memprof, "--gpu h100", command, env={"VLLM_ALLOW_LONG_MAX_MODEL_LEN": "1"})


def test_an_automatic_length_is_the_longest_that_fits(memprof):
    [run] = check(memprof, "--gpu l4", f"{QWEN} --max-model-len auto")["runs"]
    [longest] = json.loads(memprof("fit --json --gpu l4 --", QWEN).stdout)["results"]
    assert run["workload"]["context"] == longest["context"] < 40960
    check(memprof, "--gpu l4", longest["command"], status=1)


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ("--enable-dbo", "does not model --enable-dbo"),
        ("-dcp 2", "does not model -dcp other than 1"),
        ("-sc.method medusa -sc.num_speculative_tokens 2", "does not model speculation by"),
        ("-sc.method mtp", "one layer for it"),
        ("-sc [1]", "takes a JSON object"),
        ("--speculative-config.method ngram --cpu-offload-gb 4", "does not model --cpu-offload-gb"),
        ("-O0", "does not model -O"),
        ("--kv-cache-dtype nvfp4", 'does not model --kv-cache-dtype "nvfp4"'),
        ("--max-model-length 4", "did you mean --max-model-len"),
        ("--max-model-len 8,192", 'takes a whole number, and not "8,192"'),
        ("--max-num-seqs 1k", "takes a whole number"),
        ("--gpu-memory-utilization 90", "takes a share"),
        ("--max-model-len", "needs a value"),
        ("--enable-auto-tool-choice", "needs --tool-call-parser"),
        ("--model other", "two models"),
        ("--calculate-kv-scales", "vLLM 0.36 has no flag"),
        (f"--api-key -{KEY}", "needs a value"),
        ("--mamba-cache-mode none", "has no flag --mamba-cache-mode"),
        (f"--port 1 {KEY}", "stray argument after --port"),
        (f"--api-keys={KEY}", "has no flag"),
    ],
)
def test_what_we_do_not_model_or_know_is_refused_by_name(memprof, rest, message):
    refusal = memprof.refusal("check --gpu h100 --", QWEN, rest)
    assert message in refusal
    assert KEY not in refusal


def test_a_variable_that_changes_memory_is_refused_and_an_unknown_one_is_named(memprof):
    assert "VLLM_MLA_DISABLE" in memprof.refusal("check --gpu h100 -- VLLM_MLA_DISABLE=1", QWEN)
    notice = memprof("check --gpu h100 --", f"VLLM_NEW={KEY}", QWEN).stderr
    assert "VLLM_NEW" in notice
    assert KEY not in notice


def test_another_program_is_refused_and_not_run(memprof):
    assert "`vllm serve` or `llama-server`" in memprof.refusal("check --gpu l4 -- touch ran")
    memprof("check --gpu h100 --", Whole(f"touch ran && {QWEN} --port '$(touch ran)' > ran"))
    assert not list(memprof.folder.iterdir())


@pytest.mark.parametrize("output", ["text", "markdown", "html", "csv", "json"])
def test_no_key_is_kept(memprof, output):
    secrets = f"--api-key {KEY} {KEY}2 --hf_token={KEY} --otlp-traces-endpoint https://a:{KEY}@b"
    result = memprof(
        f"check --gpu l4 -o p.json --format {output} -- HF_TOKEN={KEY}", QWEN, secrets, status=1
    )
    assert KEY not in result.stdout + result.stderr + (memprof.folder / "p.json").read_text()
    assert "--api-key '***' '***'" in corrections(memprof.saved("p.json"))[0]


CONFIG = """
model: Qwen/Qwen3-8B
served-model-name: [a, b]
tensor_parallel_size: 2
max-model-len: 8k
enable-lora: false
trust-remote-code: yes
"""
KUBERNETES = """
kind: Secret
stringData: {key: sk-do-not-keep}
---
kind: ConfigMap
metadata: {name: settings}
data: {LENGTH: 8k, vllm.yaml: "tensor-parallel-size: 2"}
---
kind: ConfigMap
metadata: {name: another}
data: {vllm.yaml: "tensor-parallel-size: 1"}
---
kind: Deployment
metadata: {name: chat}
spec:
  template:
    spec:
      volumes: [{name: v, configMap: {name: settings}}]
      containers:
        - {name: proxy, image: nginx}
        - name: engine
          image: vllm/vllm-openai:latest
          envFrom: [{configMapRef: {name: settings}}]
          env:
            - {name: MODEL, value: Qwen/Qwen3-8B}
            - {name: KEY, valueFrom: {secretKeyRef: {name: s, key: key}}}
          volumeMounts: [{name: v, mountPath: /etc}]
          resources: {limits: {nvidia.com/gpu: 2}}
"""
ARGUMENTS = """\
          args: [--model, $(MODEL), --max-model-len=$(LENGTH), --config, /etc/vllm.yaml]
"""
SCRIPT = """\
          command: [/bin/sh, -c]
          args:
            - |
              set -e  # It's quick.
              echo Starting vllm serve other
              export RANKS=2; pip install x &&
              exec vllm serve "$MODEL" --api-key "a; $KEY" \\
                --max-model-len ${LENGTH} 2>&1 > log -tp $RANKS | tee log
"""
COMPOSE = """
x-base: &base
  image: vllm/vllm-openai:v0.36.1-cu130
services:
  chat:
    <<: *base
    environment: [HF_TOKEN=sk-do-not-keep]
    command: >
      Qwen/Qwen3-8B --max-model-len ${LENGTH:-8k}
      --tensor-parallel-size 2
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [CONFIG, KUBERNETES + ARGUMENTS, KUBERNETES + SCRIPT, COMPOSE],
    ids=["config", "arguments", "script", "compose"],
)
def test_a_file_gives_what_its_command_does(memprof, text, encoding):
    (memprof.folder / "deploy.yaml").write_text(
        text, encoding=encoding, newline="\n" if encoding == "utf-8" else "\r\n"
    )
    printed = memprof("check --json --gpu l4 deploy.yaml").stdout
    assert KEY not in printed
    assert (
        json.loads(printed)["runs"]
        == check(memprof, "--gpu l4", f"{QWEN} -tp 2 --max-model-len 8000")["runs"]
    )


def test_compose_takes_the_variables_of_the_file_beside_it(memprof):
    (memprof.folder / "c.yaml").write_text(COMPOSE)
    (memprof.folder / ".env").write_text("# It's short.\nLENGTH='2k'\n")
    assert "at context 2000" in memprof("check --gpu l4 c.yaml").stdout


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("docker run --name vllm-openai --gpus 1 \\\n vllm/vllm-openai m -tp 4", "is given 1"),
        ("""podman run --gpus '"device=0,1"' mine vllm serve m -tp 4""", "is given 2"),
        ("sudo docker run -e VLLM_MLA_DISABLE=1 mine vllm serve m", "VLLM_MLA_DISABLE"),
        ("docker run vllm/vllm-openai-cpu --model m", "for CUDA"),
        (f"vllm serve https://a:{KEY}@b/m", "a password"),
    ],
)
def test_what_goes_before_the_engine_counts(memprof, command, message):
    refusal = memprof.refusal("check --gpu h100 --", Whole(command))
    assert message in refusal
    assert KEY not in refusal


def test_a_model_too_large_for_one_card_is_offered_more(memprof):
    command = "vllm serve meta-llama/Llama-3.1-70B --max-model-len 8k"
    assert f"{command} --tensor-parallel-size 2" in corrections(
        check(memprof, "--gpu h200 --users 4", command, 1)
    )


def test_the_command_line_counts_over_its_config(memprof):
    (memprof.folder / "c.yaml").write_text(CONFIG)
    [run] = check(memprof, "--gpu h100", "vllm serve -tp 1 --config c.yaml")["runs"]
    assert (run["workload"]["tp"], run["workload"]["context"]) == (1, 8000)


def test_an_images_tag_is_the_version(memprof):
    (memprof.folder / "c.yaml").write_text(COMPOSE.replace("0.36.1", "0.19.0"))
    assert "in vLLM 0.19 on 2 GPUs" in " ".join(memprof("check --gpu l4 c.yaml").stdout.split())


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(50))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (KUBERNETES.replace("gpu: 2", "gpu: 1") + ARGUMENTS, "needs 2 GPUs, and is given 1"),
        (COMPOSE + "  code: {<<: *base, command: [m]}\n", "with --service: chat, code"),
        (KUBERNETES.replace("gpu: 2", "mig-1g.10gb: 1") + ARGUMENTS, "a part of a card"),
        ("kind: Service\n", "starts no `vllm serve`"),
        ("", "starts no"),
        ("a: [\n", "is not YAML"),
        ("image: {{ .Values.image }}\n", "helm template"),
        (BOMB, "too large"),
        ("&a [*a]", "nested too deeply"),
    ],
    ids=range(9),
)
def test_a_file_that_cannot_be_checked_says_why(memprof, text, message):
    (memprof.folder / "deploy.yaml").write_text(text)
    assert message in memprof.refusal("check --gpu l4 deploy.yaml")


def test_the_profile_never_replaces_the_file(memprof):
    (memprof.folder / "c.yaml").write_text(CONFIG)
    assert "overwrite" in memprof.refusal("check --gpu l4 c.yaml -o c.yaml")
    assert "overwrite" in memprof.refusal("check --gpu l4 -o c.yaml -- vllm serve --config c.yaml")
    assert (memprof.folder / "c.yaml").read_text() == CONFIG


def test_llama_servers_context_is_shared_among_its_slots(memprof, gguf):
    command = f"llama-server -m {gguf} -c 16384 -np 2 -ngl 99 -ctk q8_0 -ctv q8_0 --jinja"
    [run] = check(memprof, "--gpu t4", command)["runs"]
    [ours] = memprof.runs("--gpu t4 --context 8k --batch 2 --kv-dtype q8_0 --model", gguf)
    assert run["memory"] == ours["memory"] | {"pool_users": 2}
    crowded = check(memprof, "--gpu t4 --users 3", command, status=1)
    assert "-c 24576 -np 3" in corrections(crowded)[0]


def test_llama_server_shrinks_only_what_its_command_leaves_open(memprof, gguf):
    def started(card, rest, status=0):
        [run] = check(
            memprof, f"--gpu t4 --gpu-memory {card}", f"llama-server -m {gguf} {rest}", status
        )["runs"]
        return run["workload"] | run["placement"]

    assert 4096 < started("4G", "")["context"] < 262144
    assert started("4G", "-c 131072")["gpu_layers"] < 17
    assert started("4G", "-c 0")["context"] == 262144
    assert started("1700M", "")["context"] == 4096
    assert started("1G", "")["gpu_layers"] == 0
    started("4G", "--fit off", status=1)
    failed = check(
        memprof, "--gpu t4 --gpu-memory 4G", f"llama-server -m {gguf} -c 131072 -ngl 99", 1
    )
    assert len(corrections(failed)) == 3
    for corrected in corrections(failed):
        check(memprof, "--gpu t4 --gpu-memory 4G", corrected)


def test_the_commands_that_fit_and_plan_print_pass(memprof, gguf):
    [found] = json.loads(memprof("fit --json --gpu t4 --gpu-memory 3G --model", gguf).stdout)[
        "results"
    ]
    [run] = check(memprof, "--gpu t4 --gpu-memory 3G", found["command"])["runs"]
    assert run["memory"]["headroom_bytes"] == found["headroom_bytes"]
    for asked in (
        "--model gemma-3-4b --context 8k",
        f"--dtype fp8 -- {QWEN} --port 80 --max-model-len 8k",
    ):
        rows = json.loads(memprof("plan --json --users 20 --gpu l4,h100", asked).stdout)["results"]
        for row in (row for row in rows if not row["within_error"]):
            assert ("--port 80" in row["command"]) == ("--port" in asked)
            flags = f"--gpu {row['gpu']} --users {row['users'] // row['replicas']}"
            [run] = check(memprof, flags, row["command"])["runs"]
            assert run["memory"]["kv_pool_bytes"] == row["kv_pool_bytes"]


def test_fit_counts_the_users_of_a_command_that_fixes_its_length(memprof):
    def users(*asked):
        return [
            row["batch"]
            for row in json.loads(memprof("fit --json --gpu h100 --tp 1,2", *asked).stdout)[
                "results"
            ]
        ]

    assert users("--", QWEN, "--max-model-len 8K") == users(
        "--model qwen3-8b --runtime vllm --context 8k"
    )

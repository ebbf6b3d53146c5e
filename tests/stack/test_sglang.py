"""Unchanged SGLang under `exec`, and its parser against our table of flags."""

import json
import os
import re
import subprocess

import pytest
from harness import DATA, GIB, free_port
from stacks import programs_of
from test_command_lines import table_of

STACK = "sglang-0.5"
LIST_FLAGS = """
import argparse, json, sys
from sglang.srt.server_args import ServerArgs
parser = argparse.ArgumentParser()
ServerArgs.add_cli_args(parser)
json.dump([(one.option_strings, one.nargs) for one in parser._actions], open(sys.argv[1], "w"))
"""
VALUES = {0: None, None: "X", "?": "[X]", "+": "X...", "*": "X..."}
# Of other releases, which the table's bounds on versions cannot tell from this one.
OTHER_SPELLINGS = {"--cuda-graph-max-bs", "--max-device-loras"}


def test_the_table_has_each_flag_of_the_parser_and_no_other(tmp_path):
    answer = tmp_path / "flags.json"
    subprocess.check_call([programs_of(STACK) / "python", "-c", LIST_FLAGS, answer])
    theirs = {
        name: VALUES[values] for names, values in json.loads(answer.read_text()) for name in names
    }
    ours = {
        name: next((part for part in rest if part in VALUES.values()), None)
        for name, rest in table_of("sglang").items()
        if name.startswith("-") and not any(part[:2] in ("<=", ">=") for part in rest)
    }
    assert {name: ours[name] for name in ours.keys() - OTHER_SPELLINGS} == theirs


@pytest.mark.skipif(not DATA.is_dir(), reason="the public test data is absent")
def test_the_allocator_holds_what_its_log_says_and_the_rules_agree(memprof):
    config = json.loads((DATA / "configs" / "meta-llama--Llama-3.2-1B-Instruct.json").read_text())
    (memprof.folder / "config.json").write_text(json.dumps(config | {"num_hidden_layers": 2}))
    port, programs = free_port(), programs_of(STACK)
    flags = f"--model-path {memprof.folder} --context-length 8192 --max-running-requests 8"
    flags += f" --load-format dummy --skip-tokenizer-init --host 127.0.0.1 --port {port}"
    flags += " --quantization fp8 --cuda-graph-max-bs-prefill 64"
    log = memprof.folder / "sglang.log"
    with log.open("w") as output:
        memprof.start(
            f"exec --gpu l4 --until-healthy http://127.0.0.1:{port}/model_info --",
            programs / "python",
            f"-m sglang.launch_server {flags} --skip-server-warmup",
            env={"PATH": f"{programs}:{os.environ['PATH']}", "SGLANG_HOST_IP": "127.0.0.1"},
            stdout=output,
            stderr=output,
        ).wait(1200)
    [run] = memprof.saved()["runs"]
    tokens = int(re.search(r"max_total_num_tokens=(\d+)", log.read_text())[1])
    keys_gib = float(re.search(r"K size: ([\d.]+) GB", log.read_text())[1])
    assert (run["status"], run["memory"]["kv_pool_tokens"]) == ("ok", tokens)
    assert not run.get("unanswered_reads")
    assert run["memory"]["kv_pool_bytes"] / GIB == pytest.approx(2 * keys_gib, abs=0.02)

    printed = memprof("check --json --gpu l4 --runtime sglang@0.5.23 -- sglang serve", flags).stdout
    by_rule = json.loads(printed)["runs"][0]["memory"]
    assert by_rule["kv_pool_tokens"] == pytest.approx(tokens, rel=0.01)

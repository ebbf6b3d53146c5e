"""The simulation's scheduler against vLLM's own, step by step."""

import itertools
import json
import random
import subprocess
from pathlib import Path

from harness import BUILD
from stacks import programs_of

CASES = 60
CONFIG = {"architectures": ["LlamaForCausalLM"], "model_type": "llama"}
CONFIG["max_position_embeddings"] = 4096


def random_case(seed):
    chance = random.Random(seed)
    block, prompt, reply = (chance.choice(n) for n in ([16, 32], [60, 400, 1500], [20, 300]))
    prefix = chance.choice([0, 0, prompt // 3])
    gap = chance.choice([0, 3, 20])
    steps = itertools.accumulate(chance.randint(0, gap) for _ in range(60))
    return {
        "step_tokens": chance.choice([128, 512, 2048]),
        "sequences": chance.choice([4, 16, 64]),
        "block": block,
        "blocks": ((prompt + reply) // block + 2) * chance.choice([1, 3, 20]),
        "caches": chance.random() < 0.75,
        "prefix": prefix,
        "requests": [
            (at, chance.randint(prefix + 1, prompt), chance.randint(1, reply)) for at in steps
        ],
    }


def our_steps(case):
    *policy, requests = case.values()
    numbers = " ".join(str(int(n)) for n in itertools.chain(policy, *requests))
    lines = subprocess.check_output(BUILD / "tests" / "schedule_requests", input=numbers, text=True)
    return [[int(word) for word in line.split()] for line in lines.splitlines()]


def test_batches_and_preemptions_are_vllms(tmp_path):
    cases = [random_case(seed) for seed in range(CASES)]
    (tmp_path / "config.json").write_text(json.dumps(CONFIG))
    script = Path(__file__).with_name("vllm_scheduler.py")
    command = [programs_of("vllm-0.36") / "python", script, tmp_path, tmp_path / "steps.json"]
    subprocess.run(command, input=json.dumps(cases), text=True, check=True)
    theirs = json.loads((tmp_path / "steps.json").read_text())
    assert sum(any(step[2] for step in steps) for steps in theirs) > CASES // 5
    assert [seed for seed, case in enumerate(cases) if our_steps(case) != theirs[seed]] == []

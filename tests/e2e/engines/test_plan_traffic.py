"""`memprof plan` under real traffic: its loads, its traces, its layouts and its errors."""

import json
import random
import shlex
import sys

import numpy as np
import pytest
from harness import BUILD, DATA, ROOT

SMALL = "plan --json --model llama-3.1-8b --gpu l4 --dtype bf16 --tp 1"
DEEPSEEK = DATA / "configs" / "deepseek-ai--DeepSeek-V3.json"
needs_data = pytest.mark.skipif(not DEEPSEEK.exists(), reason="no public data")


def plan(memprof, *flags):
    return json.loads(memprof(*flags).stdout)


def cost(memprof, *flags):
    return [*(row["cost_per_hour"] for row in plan(memprof, *flags)["results"]), np.inf][0]


def test_pauses_and_a_shared_prefix_each_need_fewer_servers(memprof):
    chat = f"{SMALL} --users 200 --prompt-tokens 3k-4k --new-tokens 100-300"
    pausing = cost(memprof, chat, "--think-time 2m")
    assert cost(memprof, chat) > 1.5 * pausing
    assert pausing > 2 * cost(memprof, chat, "--think-time 2m --shared-prefix 3000")


def test_a_slow_first_token_is_no_answer_unless_it_is_asked_for(memprof):
    asked = (
        "plan --json --model llama-3.1-70b --gpu a40 --tp 4 --dtype bf16 --users 1 --context 32k"
    )
    answer = plan(memprof, asked)
    assert (answer["results"], answer["first_token_time_ms"]) == ([], 10_000)
    assert "the first token takes" in answer["nearest_failure"]["reason"]
    assert plan(memprof, asked, "--first-token-time 10m")["results"][0]["first_token_ms"] > 10_000


@pytest.mark.parametrize("seed", range(8))
def test_a_looser_target_or_less_load_never_costs_more(memprof, seed):
    chance = random.Random(seed)
    asked = f"plan --json --model llama-3.1-8b --gpu {chance.choice(['l4,a40', 'l40s,h100'])}"
    asked += f" --tp 1,2 --prompt-tokens 100-{chance.randint(200, 6000)} --new-tokens 20-300"
    load = chance.choice(["--users {}", "--think-time 20s --users {}", "--requests-per-second {}"])
    values = [chance.randint(20, 200), chance.randint(25, 80), chance.randint(500, 4000), 95]
    form = f"{asked} {load} --token-time {{}}ms --first-token-time {{}}ms --percentile {{}}"
    costs = [cost(memprof, form.format(*values))]
    for index, sign in chance.sample([(0, -1), (1, 1), (2, 1), (3, -1)], 4):
        values[index] += sign * chance.randint(1, values[index] // 5)
        costs.append(cost(memprof, form.format(*values)))
    assert costs == sorted(costs, reverse=True)
    assert costs[-1] < np.inf


@needs_data
def test_replicas_of_attention_hold_twice_the_users_of_a_latent_model(memprof):
    asked = f"plan --json --model {DEEPSEEK} --gpu b200 --dtype auto --users 400 --context 8k"
    best = plan(memprof, asked)["results"][0]
    sliced = plan(memprof, asked, "--tp 8")["results"][0]
    assert best["dp"] * best["pp"] > 1
    assert best["room_for_users"] / best["gpus"] > 2 * sliced["room_for_users"] / sliced["gpus"]
    assert best["cost_per_hour"] < sliced["cost_per_hour"]


@pytest.mark.parametrize("runtime", ["vllm", "sglang"])
@pytest.mark.parametrize("layout", ["--tp 2", "--tp 8 --pp 2"])
def test_check_accepts_the_command_of_every_machine(memprof, runtime, layout):
    asked = f"plan --json --model qwen3-30b-a3b --gpu a40 --users 200 --context 4k {layout}"
    row = plan(memprof, asked, "--dtype bf16 --first-token-time 1m --runtime", runtime)["results"][
        0
    ]
    machines = row["machines"]
    assert sum(alike["count"] * alike["gpus"] for alike in machines) == row["gpus"]
    commands = {command for alike in machines for command in alike["commands"]}
    assert len(commands) > 1
    for command in commands:
        check = (
            f"check --model qwen3-30b-a3b --gpu a40 --users {row['users'] // row['replicas']} --"
        )
        assert "FITS" in memprof(check, *shlex.split(command)).stdout


@needs_data
def test_speculation_needs_its_acceptance_rate_and_gains_by_it(memprof):
    asked = "plan --json --gpu h200 --users 8 --context 2k"
    serve = f"-- vllm serve {DEEPSEEK} -tp 8"
    guessing = serve + ' -sc {"method":"mtp"}'
    assert "--acceptance-rate" in memprof.refusal(asked, guessing)
    plain, poor, good = (
        plan(memprof, asked, flags)["results"][0]["token_ms"]
        for flags in (serve, *(f"--acceptance-rate {rate} {guessing}" for rate in (0.01, 0.9)))
    )
    assert good < plain < poor


def test_a_safe_answer_meets_its_target_where_replies_are_all_alike(memprof):
    asked = "plan --json --model qwen3-32b --gpu h100 --tp 1 --dtype fp8 --runtime vllm"
    asked += " --prompt-tokens 2k --new-tokens 200 --think-time 1s --first-token-time 2200ms"
    for users in (50, 60, 70):
        assert plan(memprof, asked, f"--users {users}")["results"][0]["first_token_high_ms"] < 2200


@pytest.mark.parametrize("model", ["gpt-oss-20b", "mistral-7b"])
def test_a_short_request_takes_no_more_of_a_window_than_it_fills(memprof, model):
    asked = f"plan --json --model {model} --gpu h100 --tp 1 --dtype auto --runtime vllm --users 500"
    asked += " --prompt-tokens 200 --new-tokens 100"
    short, long = (plan(memprof, asked, more)["results"][0] for more in ("", "--context 32k"))
    assert long["room_for_users"] == pytest.approx(short["room_for_users"], rel=0.1)


def test_an_api_server_is_not_trusted_with_any_rate(memprof):
    asked = "plan --json --model llama-3.2-1b --gpu h100 --dtype auto --tp 1"
    answer = plan(memprof, asked, "--requests-per-second 900 --prompt-tokens 20 --new-tokens 1")
    assert (answer["results"][0]["replicas"], answer["headroom"]["limit"]) == (5, "the API server")
    assert "API server" in answer["alternative"]["reason"]


def test_rare_requests_of_a_trace_count(memprof):
    asked = "plan --json --model llama-3.1-8b --gpu h100 --dtype auto --tp 1 --trace trace"
    asked += " --requests-per-second 25 --percentile 99 --token-time 50ms --first-token-time 500ms"
    rows = "isl,osl\n" + ("500,1\n" * 199 + "500,50\n") * 25
    (memprof.folder / "trace").write_text(rows)
    [usual] = plan(memprof, asked)["results"]
    assert usual["token_ms"] > 5
    (memprof.folder / "trace").write_text(rows + "120000,1\n" * 2)
    assert cost(memprof, asked) > usual["cost_per_hour"]


def lines(title, row):
    """Two requests a second, of 1,000 tokens and 100."""
    return title + "".join(
        row.format(s=i / 2, ms=500 * i, m=i // 120, r=i / 2 % 60) for i in range(601)
    )


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (
            lines(
                "TIMESTAMP,ContextTokens,GeneratedTokens\n",
                "2023-11-16 18:0{m}:{r:09.6f},1000,100\n",
            ),
            "utf-8",
        ),
        (
            lines("Timestamp,Request tokens,Response tokens\n", "{s},1000,100\n{s},70,0\n"),
            "utf-8-sig",
        ),
        (lines("sep=;\r\nTime (s);Input tokens;Output tokens\r\n", "{s};1000,0;100\r\n"), "utf-16"),
        (
            lines(
                "prompt,time_ms,usage.prompt_tokens,usage.completion_tokens\r",
                '"a,\nb",{ms},"1,000",100\r',
            ),
            "utf-8",
        ),
        (
            lines(
                "", '{{"timestamp":{ms},"input_length":1000,"output_length":100,"hash_ids":[]}}\n'
            ),
            "utf-8",
        ),
        (
            lines(
                "\n",
                '{{"time":"2026-01-01T10:0{m}:{r:06.3f}+01:00","usage":'
                '{{"input_tokens":10,"cache_read_input_tokens":990,"output_tokens":100}}}}\r\n',
            ),
            "utf-8",
        ),
        (lines("[", '{{"created":1767000{ms:06},"isl":1000,"osl":100}},')[:-1] + "]", "utf-8"),
        (
            lines(
                "time_ms,timestamp,prompt_tokens,cache_read_input_tokens,osl\n",
                "{m},2026-01-01 10:0{m}:{r:04.1f} UTC,1000,900,100\n",
            ),
            "utf-8",
        ),
    ],
    ids=range(8),
)
def test_a_trace_is_read_as_people_export_it(memprof, text, encoding):
    (memprof.folder / "trace").write_bytes(text.encode(encoding))
    answer = plan(memprof, SMALL, "--trace trace")
    assert (answer["prompt_tokens"], answer["new_tokens"], answer["context"]) == (1000, 100, 1100)
    assert answer["requests_per_second"] == pytest.approx(2)


def test_a_traces_rate_is_that_of_its_busiest_minute(memprof):
    times = [*range(0, 10_000, 10), *(10_000 + i / 10 for i in range(700))]
    (memprof.folder / "trace").write_text(
        "time_s,isl,osl\n" + "".join(f"{t},50,9\n" for t in times)
    )
    assert plan(memprof, SMALL, "--trace trace")["requests_per_second"] == pytest.approx(10)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("time,isl,osl\n0,5,5\n1500,5,5\n", "has no unit"),
        ("time,isl,osl\n01/02/2026 10:00,5,5\n", "is not like"),
        ("isl,osl\n5,5\n", "add --requests-per-second"),
        ("isl;osl\n5;5\n1.200;5\n", 'row 3: "1.200" is not a whole number'),
        ("isl,osl\n1,200,5\n", "more cells"),
        ("isl,prompt_tokens,osl\n1,2,5\n", "they differ"),
        ('{"isl":5,"osl":5}\n{"isl":5,', "row 2: it is cut short"),
        ("isl,osl,num_model_requests\n9,9,3\n", "several requests"),
        ("tokens\n5\n", "titles such as"),
        ("time_s,isl,osl\n0,999999,5\n1,999999,5\n", "every request"),
    ],
)
def test_a_trace_that_could_mislead_is_refused(memprof, text, cause):
    (memprof.folder / "trace").write_text(text)
    assert cause in memprof.refusal(SMALL, "--trace trace")


@pytest.fixture(scope="module")
def errors():
    """The median and the 90th percentile of each line, with the host that memprof ships."""
    sys.path.append(str(ROOT / "bench"))
    import served
    from timed_cards import SOURCES, Pricer

    price = Pricer(BUILD)
    rows = served.all_rows(price)
    found = served.ratios(rows, json.loads((SOURCES / "analysis/hosts.json").read_text()), price)
    by_line = served.errors_by_line(rows, found)
    return {name: np.percentile(line, [50, 90]) for name, line in by_line.items()}


@needs_data
@pytest.mark.parametrize(
    ("line", "bounds"),
    [
        ("closed loop", (0.08, 0.23)),
        ("experts", (0.17, 0.64)),
        ("first", (0.47, 0.91)),
        pytest.param("first", (0.30, 1), marks=pytest.mark.xfail(strict=True, reason="it is 46%")),
    ],
)
def test_errors_against_real_servers_do_not_grow(errors, line, bounds):
    assert (errors[line] <= bounds).all()

"""`memprof plan`, its price lists, and cards from a file."""

import csv
import io
import json
import shlex

import pytest

ASKED = "plan --model llama-3.1-8b --users 50 --context 8k"
CARD = {
    "name": "My card",
    "compute_capability": 8.9,
    "multiprocessors": 100,
    "capacity_bytes": 40 << 30,
    "bandwidth_gb_per_s": 900,
    "fp16_tflops": 200,
    "fp32_tflops": 50,
}


def plan(memprof, *flags, asked=ASKED):
    return json.loads(memprof(asked, *flags, "--json").stdout)


def priced(memprof, text, *flags, encoding="utf-8"):
    (memprof.folder / "prices.csv").write_bytes(text.encode(encoding))
    return plan(memprof, "--prices prices.csv --dtype auto", *flags)


def test_rows_are_by_cost_and_each_meets_the_targets(memprof):
    answer = plan(memprof, "--token-time 50ms")
    rows = answer["results"]
    assert (answer["format"], answer["version"]) == ("memprof.plan", 1)
    assert len({row["gpu"] for row in rows}) == 10
    costs = [row["cost_per_hour"] for row in rows]
    assert costs == sorted(costs)
    for row in rows:
        assert 50 <= row["users"] <= row["room_for_users"]
        assert row["gpus"] == row["tp"] * row["pp"] * row["dp"] * row["replicas"]
        assert row["token_low_ms"] < row["token_ms"] < row["token_high_ms"] <= 50
        assert row["first_token_ms"] < 10_000
        assert not row["within_error"]
        assert row["tokens_per_s"] == pytest.approx(50_000 / row["token_ms"], rel=0.2)
        million = row["cost_per_hour"] / row["tokens_per_s"] / 3600 * 1e6
        assert row["cost_per_million_tokens"] == pytest.approx(million)
    assert answer["nearest_failure"]["cost_per_hour"] < costs[0]
    assert answer["nearest_failure"]["reason"]
    doubled = plan(memprof, "--token-time 50ms", asked=ASKED.replace("50", "100"))["results"][0]
    assert answer["doubled"] == doubled


def test_the_command_starts_a_server_that_holds_its_share_and_no_fewer_would(memprof):
    [row] = plan(memprof, "--gpu l40s --dtype bf16 --tp 1 --runtime vllm")["results"]
    _, _, model, *flags = shlex.split(row["command"])
    assert model == "meta-llama/Llama-3.1-8B"
    run = "--model llama-3.1-8b --runtime vllm --gpu l40s"
    [held] = memprof.runs(run, *flags, f"--batch {row['users'] // row['replicas']}")
    assert held["status"] == "ok"
    assert held["memory"]["kv_pool_bytes"] == row["kv_pool_bytes"]
    [full] = memprof.runs(run, f"--context 8k --batch {-(-50 // (row['replicas'] - 1))}")
    assert full["status"] == "out_of_memory"


def test_other_users_prompts_slow_a_token(memprof):
    def token_ms(new_tokens):
        flags = f"--gpu h200 --dtype bf16 --tp 1 --new-tokens {new_tokens}"
        return plan(memprof, flags)["results"][0]["token_ms"]

    assert token_ms(128) > 3 * token_ms(4096)


def test_a_limit_on_sequences_is_named(memprof):
    limited = plan(memprof, "--gpu h100 --tp 1 --max-num-seqs 8")
    assert limited["results"][0]["replicas"] == 7
    assert "--max-num-seqs" in limited["nearest_failure"]["reason"]
    assert (limited["headroom"]["most_load"], limited["headroom"]["limit"]) == (
        56,
        "--max-num-seqs",
    )


def test_one_that_only_just_serves_is_the_alternative_in_every_format(memprof):
    flags = "--gpu h100 --dtype bf16 --tp 1"
    [row] = plan(memprof, flags)["results"]
    flags += f" --token-time {1.05 * row['token_ms']:.2f}ms"
    answer = plan(memprof, flags)
    [safe], close = answer["results"], answer["alternative"]
    assert (safe["within_error"], close["within_error"]) == (False, True)
    assert safe["replicas"] > close["replicas"] == row["replicas"]
    assert answer["with_margin"] == safe
    table = csv.DictReader(io.StringIO(memprof(ASKED, flags, "--format csv").stdout))
    assert [int(line["replicas"]) for line in table] == [safe["replicas"], close["replicas"]]
    for name, times in (("text", 1), ("markdown", 1), ("html", 3)):
        text = memprof(ASKED, flags, "--format", name).stdout
        assert all(text.count(f"{one['replicas']} x 1 h100") >= times for one in (safe, close))


def test_a_table_leaves_its_warnings_on_stderr(memprof):
    (memprof.folder / "prices.csv").write_text("gpu,price\nA100,0.2\nL4,0.39\n")
    assert '"A100" are left out' in memprof(ASKED, "--prices prices.csv --format csv").stderr


def test_when_nothing_serves_it_says_why(memprof):
    text = " ".join(memprof(ASKED, "--token-time 0.1ms").stdout.split())
    assert "NOTHING SERVES THIS" in text
    assert "ms even on an idle server" in text
    refused = plan(memprof, "--gpu t4 --tp 1 --dtype bf16")["nearest_failure"]
    assert "would not start" in refused["reason"]
    assert refused["replicas"] == 1


def test_every_format_has_the_command(memprof):
    flags = "--gpu h100,l40s --token-time 50ms"
    command = plan(memprof, flags)["results"][0]["command"]
    for name in ("text", "markdown", "html", "csv"):
        assert command in memprof(ASKED, flags, "--format", name).stdout
    page = memprof(ASKED, flags, "--format html").stdout
    assert "Cost against the time a token" in page
    assert "the time a token against load" in page
    assert "at prices from before 2026-12-26" in page
    table = csv.DictReader(io.StringIO(memprof(ASKED, flags, "--format csv").stdout))
    assert next(table)["command"] == command


def test_a_dtype_that_vllm_cannot_make_names_no_checkpoint(memprof):
    [row] = plan(memprof, "--gpu h100 --tp 1 --dtype int4")["results"]
    assert row["command"].startswith("vllm serve YOUR-GPTQ-CHECKPOINT ")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("gpu,price\nh200,2.5\n", "utf-8"),
        ("GPU,USD per hour\r\nNVIDIA H200,$2.50\r\n,\r\n", "utf-8-sig"),
        ("sep=;\nCard;Price/h;Note\nH200;2,50 €;x\n", "utf-8"),
        ("Our quotes\t\r\nGPU\tCost per hour\r\nh200\t2.5\r\n", "utf-16"),
        ('note,gpu,price,spot price\n"two\nlines",h200,"2,50",1\n', "utf-8"),
        ("gpu,gpus,price\rh200,8,99\rh200,1,2.5\rh200,1,3\rv100,1,1\rh100,1,\r", "utf-8"),
        ("gpu,count,price per GPU\nh200,2,1.25\n", "utf-8"),
        ("gpu,GPU qty,instance price\nh200,8,2.5\nh200,0.125,1\n", "utf-8"),
        ("gpu,No. of GPUs,Total $/hr\nh200,8,2.5\nh100,8,Contact sales\n", "utf-8"),
        ("gpu,GPUs per node,$/GPU/hr,unit,currency\nh200,2,1.25,hour,USD\n", "utf-8"),
    ],
)
def test_prices_are_read_as_spreadsheets_save_them(memprof, text, encoding):
    [row] = priced(memprof, text, "--tp 1", encoding=encoding)["results"]
    assert (row["gpu"], row["replicas"], row["cost_per_hour"]) == ("h200", 1, 2.5)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("h100,2\n", "line of titles"),
        *(
            (f"gpu,{title}\nh100,2\n", f'the column "{title}"')
            for title in (
                "price per month",
                "price/mo",
                "annual cost",
                "price/s",
                "cents/hr",
                "price (24h)",
                "price/月",
                "#",
            )
        ),
        ("gpu,price,unit\nh100,2,hour\nl4,300,month\n", 'row 3: its price is by "month"'),
        ("gpu,price,currency\nh100,2,USD\nl4,30,INR\n", "mixes $ and INR"),
        ("gpu,price,cost\nh100,2,3\n", "either of the columns"),
        ("gpu,price\nh100,2,49\n", "row 2: it has more cells"),
        ('gpu,price\nh100,"2,490"\n', "ambiguous"),
        ("gpu;price\nh100;1.200\n", "ambiguous"),
        ("gpu,price,discount\nh100,2,50%\n", 'the column "discount"'),
        ("gpu,price,unit\nh100,2,per GPU\n", 'is by "per GPU"'),
        ("gpu,vram,price\nh100,8x80GB,2\n", "not one card's memory"),
        ("gpu,price\nh100,2 to 3\n", '"2 to 3" is not an hour\'s price'),
        ("gpu,price\nh100,-1\n", "not an hour's price"),
        ("gpu,price\nh100,$2\nl4,€1\n", "mixes $ and €"),
        ("gpu,price\nv100,2\n", 'names "v100"'),
    ],
)
def test_prices_that_could_mislead_are_refused(memprof, text, cause):
    (memprof.folder / "prices.csv").write_text(text)
    assert cause in memprof.refusal(ASKED, "--prices prices.csv")


@pytest.mark.parametrize(
    ("text", "expected", "left_out"),
    [
        (
            "gpu,interface,price\nH100,PCIe,2\nH100,SXM,3\nL40S,PCIe,1\nH200,PCIe,1",
            {"h100-pcie": 2, "h100": 3, "l40s": 1},
            "H200 PCIe",
        ),
        ("GPU,GPUs/node,$/GPU/hr\nH100,8,3", {"h100": 24}, None),
        ("# GPUs,GPU,Price/hr\n8,H100,24\n1,L40S,1", {"h100": 24, "l40s": 1}, None),
        (
            "gpu_model,vram(GB),price($)\nNVIDIA A100 SXM,80,2\nNVIDIA A100 SXM,40,1",
            {"a100-80gb": 2, "a100-40gb": 1},
            None,
        ),
        (
            "gpu,vram,price\nRTX 4060 Ti,8GB,1\nRTX 3060,8GB,1\n"
            "RTX 3060,12 GB,2\nP40,24,1\nH100,80,3",
            {"rtx4060ti-8gb": 1, "rtx3060": 2, "h100": 3},
            "RTX 3060 8GB",
        ),
    ],
)
def test_a_column_that_changes_the_card_or_its_price_is_read(memprof, text, expected, left_out):
    (memprof.folder / "prices.csv").write_text(text)
    asked = "plan --json --model qwen3-0.6b --users 1 --context 1k --tp 1 --prices prices.csv"
    answer = json.loads(memprof(asked).stdout)
    assert {row["gpu"]: row["cost_per_hour"] for row in answer["results"]} == expected
    assert left_out is None or left_out in " ".join(answer["notes"])


def test_a_whole_machine_is_paid_for_and_a_server_needs_one(memprof):
    rows = priced(memprof, "gpu,gpus,price\nh200,4,10\n")["results"]
    assert {(row["gpus"], row["cost_per_hour"]) for row in rows} == {(1, 10), (2, 10), (4, 10)}


def test_a_card_with_no_price_comes_last_and_costs_null(memprof):
    rows = plan(memprof, "--gpu h20,h200 --tp 1 --dtype bf16")["results"]
    assert [(row["gpu"], row["cost_per_hour"] is None) for row in rows] == [
        ("h200", False),
        ("h20", True),
    ]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--token-time 50", "needs its unit"),
        ("--token-time 0ms", "above 0"),
        ("--tp 3", "does not divide"),
        ("--runtime server", "plan is for --runtime vllm"),
        ("--new-tokens 8k", "leaves no prompt"),
        ("--think-time 30", "needs its unit"),
        ("--requests-per-second 2", "not both"),
        ("--percentile 0.9", "from 50 to 99"),
        ("--prompt-tokens 2k-1k", "the end of --prompt-tokens"),
        ("--prompt-tokens 8k --new-tokens 1", "past the context"),
        ("--shared-prefix 8k", "a part of each prompt"),
        ("--acceptance-rate 0.5", "that speculates"),
    ],
)
def test_bad_requests_are_refused(memprof, flags, cause):
    assert cause in memprof.refusal(ASKED, flags)


def test_a_card_from_a_file_is_planned_for_and_run(memprof):
    memprof.write("card.json", CARD)
    [row] = priced(memprof, "gpu,price\nMy card,2\n", "--gpu card.json --tp 1")["results"]
    assert row["cost_per_hour"] == 2 * row["replicas"]
    assert row["borrows_curves"]
    [run] = memprof.runs("--model gpt2 --context 64 --gpu card.json")
    assert (run["device"]["name"], run["device"]["capacity_bytes"]) == ("My card", 40 << 30)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"capacity_bytes": 40}, "capacity_bytes is 40"),
        ({"compute_capability": 6.1}, "GGUF models alone"),
    ],
)
def test_a_card_that_cannot_be_is_refused(memprof, change, cause):
    memprof.write("card.json", CARD | change)
    assert cause in memprof.refusal("run --model gpt2 --gpu card.json")

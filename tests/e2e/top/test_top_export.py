"""memprof top --export-port."""

import http.client
import json
import re
import shutil
import socket
import subprocess
from contextlib import ExitStack, contextmanager

import pytest
from harness import GIB, MIB
from top_harness import DOUBLES, Top, fleet, wait_until

AWKWARD = 'a"b\\c\nmemprof_fake{x="1"} 1\n# é'
LABEL = re.compile(r'(\w+)="((?:[^"\\]|\\.)*)"')


@pytest.fixture
def top(tmp_path):
    return Top(tmp_path)


@contextmanager
def exporting(top, *flags, place="0", **options):
    """Gives the port."""
    with top.start("--interval 50ms --export-port", place, *flags, **options) as process:
        try:
            yield int(re.search(r"http://127.0.0.1:(\d+)/metrics", process.stderr.readline())[1])
            process.terminate()
            assert process.communicate(timeout=30)[0] == ""
        finally:
            process.kill()


def ask(port, path="/metrics", method="GET", **headers):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
    connection.request(method, path, headers=headers)
    reply = connection.getresponse()
    return reply.status, reply.read().decode()


def scrape(port):
    return wait_until(lambda: (reply := ask(port))[0] == 200 and reply[1])


def series(text, name):
    """Each one's labels, and its value under "value"."""
    return [
        {key: json.loads(f'"{value}"') for key, value in LABEL.findall(labels)}
        | {"value": float(number)}
        for labels, number in re.findall(rf"^memprof_{name}\{{(.*)\}} (\S+)$", text, re.M)
    ]


def values(text, name):
    return [one["value"] for one in series(text, name)]


@pytest.fixture
def awkward(top, tmp_path):
    """A snapshot that has every reading, and awkward text wherever users choose it."""
    snapshot = top.once("--demo")
    gpu, process = snapshot["gpus"][0], snapshot["processes"][0]
    readings = list(gpu)[list(gpu).index("memory_used_bytes") : list(gpu).index("throttled_by")]
    gpu |= {key: 1 for key in readings if gpu[key] is None}
    gpu |= {"throttled_by": ["power"], "mig_instances": [{"id": 1, "memory_used_bytes": 5}]}
    gpu["name"] = process["name"] = process["llm"]["model"] = AWKWARD
    process["user"] = "\x1b[2J"
    process["llm"]["kv_used_pct"] = 12.5
    (tmp_path / "awkward.json").write_text(json.dumps(snapshot))
    return "--source awkward.json"


def test_readings_are_in_base_units_and_a_stale_gpu_has_none(top, tmp_path):
    with exporting(top, env=fleet(2, [1 << 23], tmp_path)) as port:
        text = scrape(port)
        assert values(text, "gpu_memory_used_bytes") == [GIB + 100 * MIB, 2 * GIB]
        assert values(text, "gpu_sm_active_ratio") == [0.97]
        assert values(text, "gpu_sm_clock_hertz") == [1980e6] * 2
        assert values(text, "process_gpu_memory_bytes") == [100 * MIB]
        assert "fan" not in text
        (tmp_path / "lost").touch()
        text = wait_until(lambda: values(now := scrape(port), "gpu_stale") == [0, 1] and now)
        assert values(text, "gpu_temperature_celsius") == [40]


def test_an_llms_buckets_have_their_best_evidence_and_text_stays_text(top, awkward):
    with exporting(top, awkward) as port:
        text = scrape(port)
    weights = series(text, "llm_weights_bytes")
    assert [(one["evidence"], one["location"], one["value"]) for one in weights] == [
        ("load_log", "gpu", 39980 * MIB),
        ("load_log", "host", 564 * MIB),
    ]
    assert values(text, "llm_kv_cache_bytes") == [20480 * MIB]
    assert (weights[0]["name"], weights[0]["model"]) == (AWKWARD, AWKWARD)
    assert weights[0]["user"] == "\\x1b[2J"
    assert not series(text, "fake")
    assert series(text, "source_info")[0]["simulated"] == "true"


@pytest.mark.skipif(not shutil.which("promtool"), reason="no promtool (./dev test-peers)")
def test_promtool_accepts_it(top, awkward):
    for flags, environment in [(awkward, {}), ("", DOUBLES | fleet(2, [1 << 23]))]:
        with exporting(top, flags, env=environment) as port:
            text = scrape(port)
        check = ["promtool", "check", "metrics"]
        result = subprocess.run(check, input=text, text=True, capture_output=True)
        assert (result.returncode, result.stdout + result.stderr) == (0, "")


def test_it_answers_only_scrapes_and_only_on_loopback(top):
    with exporting(top, "--demo") as port:
        assert ask(port, "/")[0] == 404
        assert ask(port, method="POST")[0] == 405
        assert ask(port, Host="example.com")[0] == 403
        with open("/proc/net/tcp") as table:
            assert f"0100007F:{port:04X} 00000000:0000 0A" in table.read()
    with exporting(top, "--demo", place="127.0.0.1:0") as port:
        assert ask(port, Host="example.com")[0] in (200, 503)


def test_refusals(top):
    for place in ("http", "70000", ":9400", "::1:9400", "127.0.0.1:"):
        assert "is not a port" in top.refusal(f"--demo --export-port={place}")
    assert "does not go with --once" in top.refusal("--demo --once --export-port 0")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "already in use" in top.refusal("--demo --export-port", taken.getsockname()[1])


def test_clients_that_send_nothing_block_no_scrape(top):
    with exporting(top, "--demo") as port, ExitStack() as idle:
        for _ in range(40):
            idle.enter_context(socket.create_connection(("127.0.0.1", port)))
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=4)
        connection.request("GET", "/metrics")
        assert connection.getresponse().status in (200, 503)

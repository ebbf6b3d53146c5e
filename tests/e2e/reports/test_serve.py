"""`memprof serve`, through its API and its page."""

import http.client
import json
import os
import re
import select
import signal
import socket
import subprocess

import pytest
from fake_hub import REPOSITORY, FakeHub
from gguf_files import write_gguf
from harness import check_profile, children_of, wait_until
from unprivileged import NOBODY

QUICK = {"model": "gpt2", "gpus": ["t4"], "contexts": [64], "advice": False}
# Its first run is quick, and its last takes minutes.
LONG = {
    "model": "llama-3.1-8b",
    "gpus": ["h100"],
    "contexts": [2, 131072],
    "new_tokens": 1,
    "prefill_chunk": 1,
    "advice": False,
}


class Server:
    def __init__(self, memprof, flags):
        self.process = memprof.start("serve --port 0 --folder kept", flags)
        self.port = int(re.search(r":(\d+)/", self.process.stderr.readline())[1])

    def call(self, method, path, body=None, **headers):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        connection.request(
            method, path, json.dumps(body) if isinstance(body, dict) else body, headers
        )
        response = connection.getresponse()
        return response.status, json.loads(response.read())

    def submit(self, request):
        status, run = self.call("POST", "/api/runs", request)
        assert status == 202, run
        return f"/api/runs/{run['id']}"

    def wait(self, path, holds=lambda run: run["status"] not in ("queued", "running")):
        wait_until(lambda: holds(self.call("GET", path)[1]))
        return self.call("GET", path)[1]

    def stop(self):
        self.process.terminate()
        self.process.communicate(timeout=60)


@pytest.fixture
def serve(memprof):
    servers = []

    def serve(flags=""):
        servers.append(Server(memprof, flags))
        return servers[-1]

    yield serve
    for server in servers:
        server.process.kill()
        server.process.wait()


def test_nothing_that_finished_is_lost(serve):
    server = serve("--max-queue 1")
    done = server.wait(server.submit(QUICK))
    assert (done["status"], done["finished_runs"]) == ("done", 1)

    cancelled, killed = server.submit(LONG), server.submit(LONG)
    assert server.call("POST", "/api/runs", QUICK)[0] == 429
    server.wait(cancelled, lambda run: run["profile"])
    server.call("DELETE", cancelled)
    assert server.wait(cancelled)["status"] == "cancelled"

    server.wait(killed, lambda run: run["profile"])
    [worker] = children_of(server.process.pid)
    os.kill(worker, signal.SIGKILL)
    assert "killed by signal 9" in server.wait(killed)["error"]
    assert server.call("GET", "/health")[1]["status"] == "ok"

    server.stop()
    again = serve()
    listed = again.call("GET", "/api/profiles")[1]["profiles"]
    profiles = [
        check_profile(again.call("GET", f"/api/profiles/{entry['id']}")[1]) for entry in listed
    ]
    assert [profile["runs"][0]["status"] for profile in profiles] == ["ok"] * 3
    advice = again.call("POST", "/api/advice", again.call("GET", done["profile"])[1])[1][
        "recommendations"
    ]
    assert advice[0]["rerun"] is False


def test_a_run_is_stopped_at_the_time_limit(serve):
    server = serve("--max-run-seconds 1")
    assert server.wait(server.submit(LONG))["status"] == "timed_out"


def test_what_it_refuses(serve, memprof, tmp_path):
    server = serve("--max-body 1KiB")
    (tmp_path / "config.json").write_text('{"model_type": "gpt2"}')
    for status, cause, call in [
        (403, "Host", server.call("GET", "/health", Host="example.test")),
        (403, "Host", server.call("GET", "/health", Host="localhost.example.test")),
        (403, "origins", server.call("POST", "/api/runs", QUICK, Origin="http://127.0.0.1:1")),
        (400, "not a preset", server.call("POST", "/api/runs", {"model": "config.json"})),
        (400, "launcher", server.call("POST", "/api/runs", QUICK | {"launcher": ["true"]})),
        (400, "past the limit", server.call("POST", "/api/runs", QUICK | {"contexts": [9999]})),
        (400, "GGUF", server.call("POST", "/api/runs", QUICK | {"runtime": "llama.cpp"})),
        (400, "must be a string", server.call("POST", "/api/runs", QUICK | {"gpus": [{"a": 1}]})),
        (400, "unknown GPU", server.call("POST", "/api/runs", QUICK | {"gpus": ["config.json"]})),
        (400, "cut short", server.call("POST", "/api/advice", "{")),
        (413, "--max-body", server.call("POST", "/api/advice", " " * 2000)),
        (404, "profile", server.call("GET", "/api/profiles/..")),
        (404, "run", server.call("DELETE", "/api/runs/none")),
        (405, "DELETE", server.call("DELETE", "/health")),
    ]:
        assert (call[0], cause in call[1]["error"]) == (status, True), call
    assert "cannot listen" in memprof.refusal(f"serve --port {server.port}")
    sent = server.wait(
        server.submit(
            {"config": {"model_type": "gpt2"}, "gpus": ["t4"], "contexts": [64], "advice": False}
        )
    )
    assert sent["status"] == "done"
    assert len(list((tmp_path / "kept").iterdir())) == 1


def test_the_page_leads_to_a_report(serve, browser):
    page = browser.new_page()
    page.set_default_timeout(120_000)
    page.goto(f"http://127.0.0.1:{serve().port}/")
    report = page.frame_locator("#report")
    page.fill("#model", "gpt2")
    page.check("#gpus [value=l4]")
    page.select_option("#runtime", "vllm")
    page.click("#start")
    report.locator("h1", has_text="VIRTUAL NVIDIA L4").wait_for()

    page.check("#gpus [value=t4]")
    page.fill("#tp", "2")
    page.click("summary")
    page.fill("[name=max_num_seqs]", "7")
    page.click("#start")
    report.get_by_text("ALL 2 FIT").wait_for()
    assert "at most 7 sequences" in report.locator("main").inner_text()

    page.locator("#profiles input").nth(1).check()
    page.locator("#profiles input").nth(0).check()
    page.click("#beside")
    report.get_by_text("ALL 3 FIT").wait_for()

    page.check("[name=question][value=fit]")
    page.fill("#fit-contexts", "1k")
    page.click("#start")
    report.get_by_text("up to 7 users at context 1k").wait_for()


def test_the_page_ranks_what_to_rent(serve, browser):
    page = browser.new_page()
    page.goto(f"http://127.0.0.1:{serve().port}/")
    page.check("[name=question][value=plan]")
    page.click("#start")
    heading = page.frame_locator("#report").locator("h1")
    assert "50 users at context 4k" in heading.inner_text()
    trace = b"time_s,isl,osl\n0,90,10\n0.5,90,10\n"
    page.set_input_files("#trace", {"name": "t.csv", "mimeType": "text/csv", "buffer": trace})
    page.fill("#first-token-time", "1500")
    page.click("#start")
    heading.get_by_text("2.00 requests a second at context 100").wait_for()


def test_clients_that_stall_hold_up_no_other(serve):
    server = serve()
    stalled = [socket.create_connection(("127.0.0.1", server.port)) for _ in range(50)]
    for client in stalled:
        client.sendall(b"GET /health HTTP/1.1\r\nHo")
    assert server.call("GET", "/health")[0] == 200
    # It answered while all were still waiting, and none had timed out.
    assert select.select(stalled, [], [], 0)[0] == []
    for client in stalled:
        client.close()


def test_an_error_in_a_config_names_no_scratch_file(serve):
    status, body = serve().call("POST", "/api/runs", {"config": {"model_type": 7}})
    assert status == 400
    assert body["error"].startswith("config: ")


def test_a_search_is_the_command_lines(serve, memprof):
    server = serve()
    asked = {"model": "gpt2", "gpus": ["t4", "l4"], "tp": [1, 2], "runtime": "vllm"}
    status, state = server.call("POST", "/api/fits", asked | {"options": {"kv_dtype": "fp8"}})
    assert status == 202
    found = server.call("GET", server.wait(f"/api/runs/{state['id']}")["fit"])
    typed = memprof("fit --model gpt2 --gpu t4,l4 --tp 1,2 --runtime vllm --kv-dtype fp8 --json")
    assert found == (200, json.loads(typed.stdout))
    assert server.call("POST", "/api/fits", asked | {"options": {"python": "x"}})[0] == 400


def test_a_comparison_is_the_command_lines(serve, memprof, headline):
    server = serve()
    memprof.write("kept/a.json", headline)
    memprof.write("kept/b.json", headline | {"runs": headline["runs"][1:]})
    typed = memprof("compare kept/a.json kept/b.json --json", status=1)
    answer = server.call("POST", "/api/compare", {"base": "a", "new": "b"})
    assert answer == (200, json.loads(typed.stdout))
    assert server.call("POST", "/api/compare", {"base": "a", "new": "../kept/b"})[0] == 404


def test_a_plan_is_the_command_lines(serve, memprof):
    server = serve()
    asked = {"model": "phi3", "users": 20, "context": 4096, "token_time_ms": 40, "tp": [1, 2]}
    status, answer = server.call("POST", "/api/plan", asked)
    typed = memprof("plan --model phi3 --users 20 --context 4k --token-time 40ms --tp 1,2 --json")
    assert (status, answer) == (200, json.loads(typed.stdout))
    _, own = server.call("POST", "/api/plan", asked | {"prices": "gpu;price\nh100;2,5"})
    assert own["results"][0]["cost_per_hour"] == 2.5
    assert server.call("POST", "/api/plan", {"model": "phi3"})[0] == 400
    assert server.call("POST", "/api/plan", asked | {"gpus": ["card.json"]})[0] == 400


def test_a_hub_id_costs_only_its_config(serve, memprof, tiny_llama, tmp_path):
    hub = FakeHub(tiny_llama)
    memprof.environment = hub.environment(memprof.environment, tmp_path / "home")
    server = serve()
    done = server.wait(server.submit(QUICK | {"model": REPOSITORY, "contexts": [40]}))
    hub.stop()
    assert server.call("GET", done["profile"])[1]["model"]["name"] == REPOSITORY
    assert hub.downloads() == {"config.json"}


def test_only_the_owner_uses_the_token(serve, memprof, tiny_llama, tmp_path):
    if os.geteuid() != 0:
        pytest.skip("it takes root to be two users")
    hub = FakeHub(tiny_llama)
    environment = hub.environment(memprof.environment, tmp_path / "home")
    memprof.environment = environment | {"HF_TOKEN": "hf_made_up"}
    server, request = serve(), QUICK | {"model": REPOSITORY, "contexts": [40]}

    def tokens_sent():
        tokens = {headers.get("Authorization") for *_, headers in hub.requests}
        hub.requests.clear()
        return tokens

    server.wait(server.submit(request))
    assert tokens_sent() == {"Bearer hf_made_up"}
    post = (
        f"POST /api/runs HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(json.dumps(request))}"
    )
    send = f'exec 3<>/dev/tcp/127.0.0.1/{server.port}; printf %s "$0" >&3; head -n 1 <&3'
    ask = ["bash", "-c", send, f"{post}\r\n\r\n{json.dumps(request)}"]
    assert b" 202 " in subprocess.check_output(ask, user=NOBODY, cwd="/")
    assert tokens_sent() == {None}
    # What the owner has fetched is in their cache, and is not for others either.
    hub.refusal = 401, {"X-Error-Code": "GatedRepo"}
    assert b" 202 " not in subprocess.check_output(ask, user=NOBODY, cwd="/")
    hub.stop()


def test_it_stops_while_the_hub_stalls(serve, memprof, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"http://127.0.0.1:{silent.getsockname()[1]}"
        memprof.environment |= {"HF_ENDPOINT": address, "HF_HOME": str(tmp_path)}
        server = serve()
        asker = http.client.HTTPConnection("127.0.0.1", server.port)
        asker.request("POST", "/api/runs", json.dumps(QUICK | {"model": REPOSITORY}))
        with silent.accept()[0]:
            server.process.terminate()
            server.process.communicate(timeout=20)


def test_a_gguf_model_on_the_hub_needs_no_runtime(serve, memprof, tmp_path):
    (tmp_path / "repository").mkdir()
    write_gguf(tmp_path / "repository" / "tiny-Q4_K.gguf", layers=2)
    hub = FakeHub(tmp_path / "repository")
    memprof.environment = hub.environment(memprof.environment, tmp_path / "home")
    server = serve()
    done = server.wait(server.submit(QUICK | {"model": f"{REPOSITORY}:Q4_K"}))
    hub.stop()
    assert server.call("GET", done["profile"])[1]["runs"][0]["workload"]["runtime"] == "llama.cpp"


def test_false_turns_a_switch_off(serve):
    server = serve()
    for eager in (False, True):
        done = server.wait(server.submit(QUICK | {"runtime": "vllm", "enforce_eager": eager}))
        memory = server.call("GET", done["profile"])[1]["runs"][0]["memory"]
        assert ("graphs" in memory["outside_parts"]) != eager

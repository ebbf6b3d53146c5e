"""`report --llm-url`, against a double on loopback."""

import json
import select
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

TRUE = "The weights take 7.12 GiB of memory."


def completion(text):
    return 200, json.dumps({"choices": [{"message": {"content": text}}]})


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append((self.path, self.headers["Authorization"], body))
        answer = self.server.answers.pop(0)
        if answer is None:
            self.server.released.wait()
            return
        self.send_response(answer[0])
        self.send_header("Content-Length", str(len(answer[1].encode())))
        self.end_headers()
        self.wfile.write(answer[1].encode())


@pytest.fixture
def ask(headline, memprof):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.requests, server.released = [], threading.Event()
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    memprof.write("p.json", headline)

    def ask(*answers, flags="", env=None):
        server.answers = list(answers)
        url = f"http://127.0.0.1:{server.server_port}/v1"
        result = memprof(
            f"report p.json --llm-url {url} --llm-model m",
            flags,
            env={"MEMPROF_LLM_API_KEY": "secret-key"} | (env or {}),
        )
        assert "Change first" in result.stdout
        assert "secret-key" not in result.stdout + result.stderr
        return (
            " ".join(result.stdout.split()).partition("A reading by")[2],
            result.stderr,
            server.requests,
        )

    yield ask
    server.released.set()
    server.shutdown()


def test_only_sentences_with_the_profiles_figures_are_kept(ask):
    invented = [
        "The cache takes 3.9 GiB.",
        "The weights take 7.12 GB.",
        "Buy an H100.",
        "It is ten times faster.",
    ]
    answer = f"<think>The peak is hidden.</think>\n```text\n{TRUE} {' '.join(invented)}\n"
    answer += "1. Use **INT8** for about 7.1 GiB.\n```"
    reading, _, [(path, key, body)] = ask(completion(answer))
    assert f"m {TRUE} Use INT8 for about 7.1 GiB. Its figures" in reading
    assert "figures: 4." in reading
    assert (path, key, body["model"]) == ("/v1/chat/completions", "Bearer secret-key", "m")


def test_a_rate_limit_is_waited_out(ask):
    assert TRUE in ask((429, ""), completion(TRUE))[0]


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ((500, "secret-key"), "status 500"),
        ((401, ""), "MEMPROF_LLM_API_KEY"),
        ((200, "<html>"), "no message"),
        ((200, '{"choices": 7}'), "no message"),
        (completion("Lorem ipsum dolor sit amet."), "nothing about the profile"),
        (completion("<think>" + TRUE), "nothing about the profile"),
        (None, "Timeout"),
    ],
)
def test_without_a_reading_the_report_stands(answer, cause, ask):
    reading, notice, _ = ask(answer, flags="" if answer else "--llm-timeout 1")
    assert reading == ""
    assert cause in notice


def test_the_key_for_this_machine_goes_to_no_proxy(ask):
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        url = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        names = {"http_proxy": url, "all_proxy": url, "no_proxy": "", "NO_PROXY": ""}
        reading, _, _ = ask(completion(TRUE), flags="--llm-timeout 5", env=names)
        assert select.select([proxy], [], [], 0)[0] == []
    assert TRUE in reading


def refusal(message):
    return 400, json.dumps({"error": {"message": message}})


def test_a_reasoning_model_is_asked_in_its_own_terms(ask):
    reading, _, requests = ask(
        refusal("Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."),
        refusal("Unsupported value: 'temperature' does not support 0 with this model."),
        completion(TRUE),
    )
    assert TRUE in reading
    assert set(requests[-1][2]) == {"model", "messages", "max_completion_tokens"}


def test_a_refusal_keeps_its_words_but_never_the_key(ask):
    assert "context is too long" in ask(refusal("The context is too long."))[1]
    assert len(ask(refusal("max_tokens is too large."))[2]) == 2
    assert "secret" not in ask(refusal("Incorrect API key: secret****ey"))[1]

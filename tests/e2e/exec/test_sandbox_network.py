"""Under `exec`, a program sends nothing out, and still downloads and talks to itself."""

import shutil
import socket
from pathlib import Path

import pytest
from fake_hub import COMMIT, REPOSITORY, FakeHub
from sandboxed import EXEC, contents, python


@pytest.fixture
def hub(user, tiny_llama):
    hub = FakeHub(tiny_llama)
    user.environment = hub.environment(user.environment, user.home / "hf")
    yield hub
    hub.stop()


def received(server):
    server.setblocking(False)
    try:
        return (server.accept()[0] if server.type == socket.SOCK_STREAM else server).recv(9)
    except BlockingIOError:
        return b""


SENDERS = {
    "tcp": (socket.AF_INET, socket.SOCK_STREAM, "s.connect(to); s.send(b'0')"),
    "fast open": (socket.AF_INET, socket.SOCK_STREAM, "s.sendto(b'0', socket.MSG_FASTOPEN, to)"),
    "udp": (socket.AF_INET, socket.SOCK_DGRAM, "s.sendto(b'0', to)"),
    "connected udp": (socket.AF_INET, socket.SOCK_DGRAM, "s.connect(to); s.send(b'0')"),
    "message": (socket.AF_INET, socket.SOCK_DGRAM, "s.sendmsg([b'0'], [], 0, to)"),
    "daemon": (socket.AF_UNIX, socket.SOCK_STREAM, "s.connect(to); s.send(b'0')"),
}


@pytest.mark.parametrize("way", SENDERS)
def test_anothers_server_on_this_machine_hears_nothing_unless_allowed(way, user, monkeypatch):
    family, kind, send = SENDERS[way]
    monkeypatch.chdir(user.folder)
    with socket.socket(family, kind) as server:
        server.bind("tracker" if family == socket.AF_UNIX else ("127.0.0.1", 0))
        if kind == socket.SOCK_STREAM:
            server.listen()
        user.take_over()
        made = f"s = socket.socket({family:d}, {kind:d}); to = {server.getsockname()!r}"
        program = python(f"import socket; {made}; {send}")
        result = user(EXEC, *program, status=None)
        assert received(server) == b""
        if kind == socket.SOCK_STREAM:
            [destination] = user.saved()["runs"][0]["withheld"]["destinations"]
            assert f"refused a connection to {destination}" in result.stderr
        user("exec --gpu t4 --allow-network --", *program)
        assert received(server) == b"0"


OWN_SERVERS = """
import multiprocessing as m, os, socket
os.makedirs("a" * 60)
for family, address in [(socket.AF_INET, ("", 0)), (socket.AF_UNIX, "\\0memprof%d" % os.getpid()),
                        (socket.AF_UNIX, "a" * 60 + "/s")]:
    server, client = socket.socket(family), socket.socket(family)
    server.bind(address), server.listen()
    client.connect(server.getsockname()), client.send(b"1")
    assert server.accept()[0].recv(1) == b"1"
with m.Manager() as manager, m.Pool(2) as pool:
    assert list(manager.list(pool.map(abs, [-1, -2]))) == [1, 2]
"""


def test_its_own_processes_reach_each_other(user):
    user.untouched(EXEC, *python(OWN_SERVERS))


def test_trackers_are_told_to_stay_offline(memprof):
    program = python(
        "import os; print(os.environ['WANDB_MODE'], 'MLFLOW_TRACKING_URI' in os.environ)"
    )
    asked = {"WANDB_MODE": "online", "MLFLOW_TRACKING_URI": "http://127.0.0.1:1"}
    assert memprof(EXEC, *program, env=asked).stdout == "offline False\n"
    assert (
        memprof("exec --gpu t4 --allow-network --", *program, env=asked).stdout == "online True\n"
    )


DOWNLOAD = f"""
import huggingface_hub, sys
for name in sys.argv[1:]:
    path = huggingface_hub.hf_hub_download("{REPOSITORY}", name, token="hf_secret")
"""


def test_downloads_stay_in_the_real_cache_and_nothing_else_there_changes(user, hub):
    names = ["config.json", min(name for name in hub.files if name.endswith(".safetensors"))]
    user(EXEC, *python(DOWNLOAD), *names)
    cache = user.home / "hf" / "hub"
    snapshot = cache / "models--org--tiny" / "snapshots" / COMMIT
    assert {name: (snapshot / name).read_bytes() for name in names} == {
        name: hub.files[name] for name in names
    }
    assert (snapshot.parents[1] / "refs" / "main").read_text() == COMMIT
    assert "withheld" not in user.saved()["runs"][0]
    tokens = {(stored, headers.get("Authorization")) for _, _, stored, headers in hub.requests}
    assert tokens == {(False, "Bearer hf_secret"), (True, None)}

    before = contents(cache)
    spoil = f"open(path, 'w').write('0'); import shutil; shutil.rmtree('{cache}')"
    user(EXEC, *python(DOWNLOAD + spoil), *names)
    assert contents(cache) == before
    hub.stop()
    user(EXEC, *python(DOWNLOAD), *names)


def test_a_copy_of_the_cache_and_a_temporary_one_leave_nothing(user, hub):
    program = f"""
import huggingface_hub as hub, shutil, tempfile
hub.hf_hub_download("{REPOSITORY}", "config.json")
shutil.copytree(hub.constants.HF_HUB_CACHE, "out", symlinks=True, dirs_exist_ok=True)
with tempfile.TemporaryDirectory() as cache:
    hub.hf_hub_download("{REPOSITORY}", "config.json", cache_dir=cache)
"""
    user.untouched(EXEC, *python(program))
    [scratch] = (user.home / "tmp").iterdir()
    assert scratch.name.startswith("memprof-scratch-")


def test_a_download_in_ranges_is_passed_on(user, hub):
    name = min(name for name in hub.files if name.endswith(".safetensors"))
    fetch = f"""
import os, urllib.request as r
url = os.environ["HF_ENDPOINT"] + "/{REPOSITORY}/resolve/main/{name}"
answer = r.urlopen(r.Request(url, headers={{"Range": "bytes=100-199"}}))
print(answer.status, answer.read().hex())
"""
    for hub.ranges in (True, False):
        assert user(EXEC, *python(fetch)).stdout.split() == ["206", hub.files[name][100:200].hex()]


PUSH = """
import torch, transformers as t
model = t.AutoModelForCausalLM.from_pretrained("base")
ids = torch.arange(8)
arguments = t.TrainingArguments("out", max_steps=2, save_steps=1, push_to_hub=True,
                                hub_model_id="me/model", dataloader_pin_memory=False)
trainer = t.Trainer(model, arguments, train_dataset=[{"input_ids": ids, "labels": ids}] * 64)
trainer.train()
trainer.push_to_hub()
model.push_to_hub("me/other")
"""


def test_a_script_that_pushes_trains_on_and_the_hub_gets_nothing(user, hub, tiny_llama):
    shutil.copytree(tiny_llama, user.folder / "base")
    user.take_over()
    result = user.untouched(EXEC, *python(PUSH), env={"HF_TOKEN": "hf_secret"})
    [run] = user.saved()["runs"]
    assert (run["status"], run["training"]["steps"]) == ("ok", 2)
    assert run["withheld"]["destinations"] == ["me/model on the hub", "me/other on the hub"]
    assert "--allow-network" in result.stderr
    assert {method for method, *_ in hub.requests} <= {"GET", "HEAD"}
    assert Path(run["withheld"]["folder"], "out", "checkpoint-2").is_dir()

import os
import shutil
from pathlib import Path

import pytest
from harness import DATA, Memprof
from sandboxed import User

# Tests run side by side, and a thread that spins while it waits takes another test's core.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")


@pytest.fixture
def memprof(tmp_path, tmp_path_factory):
    memprof = Memprof(tmp_path)
    # The scratch layers that exec keeps go with pytest's own folders.
    memprof.environment["TMPDIR"] = str(tmp_path_factory.mktemp("t"))
    return memprof


@pytest.fixture(params=["ourselves", "unprivileged"])
def user(request, tmp_path):
    return User(tmp_path, request.param == "unprivileged")


@pytest.fixture(scope="session")
def data():
    if not DATA.is_dir():
        pytest.skip("the public test data is absent (MEMPROF_TEST_DATA)")
    return DATA


@pytest.fixture(scope="session")
def tiny_llama(tmp_path_factory):
    """A folder with a small random Llama in several shards. Copy it before changing it."""
    from checkpoints import save_random

    folder = tmp_path_factory.mktemp("tiny-llama")
    save_random("llama", folder, max_shard_size="150KB")
    return folder


@pytest.fixture(scope="session")
def distilgpt2():
    from huggingface_hub import snapshot_download

    try:
        files = ["config.json", "model.safetensors"]
        return Path(snapshot_download("distilbert/distilgpt2", allow_patterns=files))
    except OSError as error:
        pytest.skip(f"distilgpt2 cannot be downloaded: {error}")


@pytest.fixture(scope="session")
def headline(tmp_path_factory):
    """The profile of a short sweep, with advice. Copy it before changing it."""
    memprof = Memprof(tmp_path_factory.mktemp("headline"))
    return memprof.profile("--model phi3 --gpu t4 --dtype fp16,int8 --context 256,512", advice=True)


@pytest.fixture(scope="session")
def browser():
    program = shutil.which("chromium")
    if program is None:
        pytest.skip("Chromium is not installed (./dev test-peers)")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)

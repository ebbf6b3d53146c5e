"""Hub ids, against a hub on loopback."""

import pytest
from fake_hub import COMMIT, REPOSITORY, FakeHub
from huggingface_hub import hf_hub_download

FLAGS = f"--gpu t4 --context 40 --model {REPOSITORY}"
REAL = f"{FLAGS} --weights real"
TOKEN = "hf_made_up_for_this_test"


@pytest.fixture
def hub(tiny_llama, memprof, tmp_path):
    server = FakeHub(tiny_llama)
    memprof.environment = server.environment(memprof.environment, tmp_path / "home")
    server.cache = tmp_path / "home" / "hub"
    yield server
    server.stop()


def test_only_the_config_is_fetched_without_real_weights(hub, memprof):
    assert memprof.profile(FLAGS)["model"]["name"] == REPOSITORY
    assert hub.downloads() == {"config.json"}


def test_shards_go_into_the_standard_cache_once(hub, memprof):
    assert memprof.profile(REAL)["model"]["weights"] == "real"
    fetched = hub.downloads()
    assert fetched == set(hub.files) - {"generation_config.json"}
    for name in fetched:
        path = hf_hub_download(REPOSITORY, name, cache_dir=hub.cache, local_files_only=True)
        with open(path, "rb") as file:
            assert file.read() == hub.files[name]

    hub.requests.clear()
    memprof.profile(REAL)
    assert not hub.downloads()
    hub.requests.clear()
    memprof.profile(REAL, env={"HF_HUB_OFFLINE": "1"})
    assert not hub.requests
    hub.stop()
    assert "Using the cached copy" in memprof("run", REAL).stderr


def test_it_reads_what_huggingface_hub_cached(hub, memprof, tmp_path):
    hf_hub_download(
        REPOSITORY, "config.json", cache_dir=tmp_path / "theirs", endpoint=hub.url, token=False
    )
    hub.requests.clear()
    memprof.profile(FLAGS, env={"HF_HUB_CACHE": str(tmp_path / "theirs")})
    assert not hub.downloads()


@pytest.mark.parametrize("saved", [False, True])
def test_the_token_goes_to_the_hub_alone(saved, hub, memprof, tmp_path):
    if saved:
        (tmp_path / "home").mkdir()
        (tmp_path / "home" / "token").write_text(TOKEN + "\n")
    result = memprof("run", REAL, env={} if saved else {"HF_TOKEN": TOKEN})
    sent = {
        (on_storage, headers.get("Authorization")) for _, _, on_storage, headers in hub.requests
    }
    assert sent == {(False, f"Bearer {TOKEN}"), (True, None)}
    assert TOKEN not in result.stdout + result.stderr + (tmp_path / "profile.json").read_text()


@pytest.mark.parametrize("ranges", [True, False])
def test_a_broken_download_resumes(ranges, hub, memprof):
    hub.cut_at, hub.ranges = 5000, ranges
    assert "stopped at 5000" in memprof.refusal("run", REAL, status=3)
    assert not list(hub.cache.glob("*/snapshots/*/*.safetensors"))
    hub.cut_at = None
    hub.requests.clear()
    memprof.profile(REAL)
    assert "bytes=5000-" in [headers.get("Range") for *_, headers in hub.requests]
    for path in hub.cache.glob("*/snapshots/*/*"):
        assert path.read_bytes() == hub.files[path.name]


def test_a_file_of_the_wrong_size_is_refused(hub, memprof):
    hub.extra = b"x"
    assert "longer than" in memprof.refusal("run", REAL, status=3)


def test_an_etag_cannot_name_a_path(hub, memprof):
    hub.etag = '"../../escaped"'
    assert "no valid commit, ETag" in memprof.refusal("run", FLAGS, status=3)


@pytest.mark.parametrize(
    ("refusal", "status", "cause"),
    [
        ((401, {"X-Error-Code": "GatedRepo"}), 2, "is gated"),
        ((401, {"X-Error-Code": "RepoNotFound"}), 2, "was not found"),
        ((429, {"Retry-After": "30"}), 3, "try again in 30 seconds"),
        ((401, {"X-Error-Message": "Invalid credentials"}), 2, "refused your token"),
        ((429, {"RateLimit": '"api";r=0;t=55'}), 3, "try again in 55 seconds"),
        ((503, {}), 3, "HTTP 503"),
    ],
)
def test_each_refusal_has_its_message(refusal, status, cause, hub, memprof):
    hub.refusal = refusal
    message = memprof.refusal("run", FLAGS, status=status, env={"HF_TOKEN": TOKEN})
    assert cause in message
    assert TOKEN not in message


def test_offline(hub, memprof):
    assert "HF_HUB_OFFLINE" in memprof.refusal("run", FLAGS, env={"HF_HUB_OFFLINE": "1"})
    hub.stop()
    assert "cannot reach" in memprof.refusal("run", FLAGS, status=3)


def test_revisions(hub, memprof):
    memprof.profile(FLAGS, "--revision refs/pr/1")
    assert next(hub.cache.glob("*/refs/refs/pr/1")).read_text() == COMMIT
    assert 'no revision "v9"' in memprof.refusal("run", FLAGS, "--revision v9")
    assert "not a branch" in memprof.refusal("run", FLAGS, "--revision ../x")


def test_a_proxy_is_used(hub, memprof, tiny_llama):
    proxy = FakeHub(tiny_llama)
    memprof.profile(FLAGS, env={"http_proxy": proxy.url, "HF_ENDPOINT": "http://hub.invalid"})
    proxy.stop()
    assert proxy.downloads() == {"config.json"}


def test_a_hub_on_this_machine_is_not_asked_through_a_proxy(hub, memprof, tiny_llama):
    proxy = FakeHub(tiny_llama)
    memprof.profile(FLAGS, env={"http_proxy": proxy.url, "all_proxy": proxy.url})
    proxy.stop()
    assert (hub.downloads(), proxy.requests) == ({"config.json"}, [])


def test_weights_are_not_fetched_for_a_bad_request(hub, memprof):
    assert "past the limit" in memprof.refusal(
        f"run --model {REPOSITORY} --weights real --context 4k"
    )
    assert hub.downloads() == {"config.json"}


def test_pickled_weights_are_refused(hub, memprof):
    hub.files = {"config.json": hub.files["config.json"], "pytorch_model.bin": b"PK"}
    assert "save_pretrained" in memprof.refusal("run", REAL)
    assert hub.downloads() == {"config.json"}


@pytest.mark.parametrize(
    "typed", ["{}/", "{url}/{}", "{url}/{}/tree/main", "hf.co/{}/blob/main/config.json"]
)
def test_a_model_as_it_is_pasted(typed, hub, memprof):
    profile = memprof.profile(
        "--gpu t4 --context 40 --model", typed.format(REPOSITORY, url=hub.url)
    )
    assert profile["model"]["name"] == REPOSITORY


@pytest.mark.parametrize("status", [401, 403])
def test_a_cached_model_outlives_its_access(status, hub, memprof):
    memprof.profile(FLAGS)
    hub.refusal = status, {"X-Error-Code": "GatedRepo"}
    assert "Using the cached copy" in memprof("run --no-advice", FLAGS).stderr


def test_a_passing_fault_is_tried_again(hub, memprof):
    hub.hiccups = [(408, {}), (429, {"RateLimit": '"resolvers";r=0;t=1'}), (502, {})]
    memprof.profile(FLAGS)
    assert (hub.hiccups, hub.downloads()) == ([], {"config.json"})

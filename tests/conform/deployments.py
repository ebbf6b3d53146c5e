"""A deployment as data, and what memprof says of it: by rule, or by starting the real engine."""

import json
import subprocess
import tempfile
from pathlib import Path

from harness import DATA, GIB, MEMPROF

POOL_GIB = 0.15
POOL_SHARE = 0.005
USERS_SHARE = 0.03
PROGRAMS = {"vllm": ["vllm", "serve"], "sglang": ["sglang", "serve", "--model-path"]}
# Lists with an entry for each layer.
PER_LAYER = ("layer_types", "mlp_layer_types", "no_rope_layers", "moe_layer_freq")


def config_of(model):
    """`model` has the config's path in the public data, its layers, and any changes."""
    config = json.loads((DATA / model["config"]).read_text())
    config.pop("auto_map", None)
    text = config.get("text_config", config)
    text["num_hidden_layers"] = layers = model["layers"]
    for key in PER_LAYER:
        if isinstance(text.get(key), list):
            text[key] = text[key][:layers]
    if text.get("first_k_dense_replace"):
        text["first_k_dense_replace"] = 1
    return config | model.get("changes", {})


def size(deployment, users=1, python=None):
    """With `python`, by the engine that it has. Returns the run, or the refusal's text."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for role in ("model", "draft"):
            if role in deployment:
                (folder / role).mkdir()
                (folder / role / "config.json").write_text(json.dumps(config_of(deployment[role])))
        command = [MEMPROF, "check", "--gpu", deployment["gpu"], "--users", str(users)]
        command += ["--engine", "installed", "--python", python] if python else []
        if not python and "version" in deployment:
            command += ["--runtime", f"{deployment['engine']}@{deployment['version']}"]
        command += ["-o", "profile.json", "--", *PROGRAMS[deployment["engine"]], "model"]
        result = subprocess.run(
            command + deployment["flags"], cwd=folder, capture_output=True, text=True, check=False
        )
        if not (folder / "profile.json").exists():
            return result.stderr.strip()
        return json.loads((folder / "profile.json").read_text())["runs"][0]


def figures_of(run):
    """What is kept of a start. `users` has its fraction, and is that of one replica's pool."""
    memory = run["memory"]
    if not memory.get("pool_users") and not (run["status"] == "ok" and memory["kv_pool_bytes"]):
        return {"starts": False, "error": run["error"][:200]}
    return {
        "starts": True,
        "weights_bytes": memory["weights_bytes"],
        "pool_bytes": memory["kv_pool_bytes"],
        "users": memory["kv_pool_tokens"] / run["workload"]["context"],
        "served": memory["pool_users"],
    }


def judge(case):
    """Holds the rules to a case's real start. Returns a line, the misses, and if it was close."""
    real = case["real"]
    run = size(case, case["users"])
    if isinstance(run, str):
        return run, ["refused"], False
    fits = real["starts"] and real["served"] >= case["users"]
    is_close = run["verdict"] == "too_close"
    misses = [] if is_close or (run["verdict"] == "fits") == fits else ["verdict"]
    line = f"{run['verdict']} ({'fits' if fits else 'does not fit'})"
    if real["starts"]:
        pool = run["memory"].get("kv_pool_bytes", 0)
        users = run["memory"].get("kv_pool_tokens", 0) / run["workload"]["context"]
        allowed = max(POOL_GIB * GIB, POOL_SHARE * real["pool_bytes"])
        misses += ["pool"] * (abs(pool - real["pool_bytes"]) > allowed)
        misses += ["users"] * (abs(users / real["users"] - 1) > USERS_SHARE)
        line += f", pool {(pool - real['pool_bytes']) / GIB:+.2f} of {real['pool_bytes'] / GIB:.2f}"
        line += f" GiB, users {users / real['users'] - 1:+.1%}"
    return line, misses, is_close


def name_of(case):
    model = case["model"]
    stem = model["config"].removesuffix("/config.json").removesuffix(".json").split("--")[-1]
    return f"{stem} x{model['layers']} on {case['gpu']} {' '.join(case['flags'])}"

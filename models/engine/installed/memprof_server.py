"""Starts the installed vLLM or SGLang as its own command would, with no weights.

Its argument is a folder. That holds order.json, and gets the server's log and answer.json, with the
engine's version or why it was not started.
"""

import hashlib
import json
import os
import runpy
import socket
import sys
from importlib import metadata
from pathlib import Path
from typing import Any

from memprof_engine.processor import supply_processor

# For each package: the module of its server, and the words before the model.
_PROGRAMS = {
    "vllm": ("vllm.entrypoints.cli.main", ["serve"]),
    "sglang": ("sglang.launch_server", ["--skip-server-warmup", "--model-path"]),
}
_VARIABLES = {
    "MEMPROF_LOG_USERS": "1",
    "VLLM_LOGGING_LEVEL": "INFO",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_ENGINE_READY_TIMEOUT_S": "3600",
    # A process that is spawned would import everything again.
    "VLLM_WORKER_MULTIPROC_METHOD": "fork",
    "SGLANG_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "HF_HUB_OFFLINE": "1",
}


def folder_for(model: dict[str, str]) -> Path:
    """vLLM finds its compilation again only for a model at the same path."""
    name = hashlib.sha256(json.dumps(model).encode()).hexdigest()[:16]
    folder = Path(os.environ["VLLM_CACHE_ROOT"], "models", name)
    folder.mkdir(parents=True, exist_ok=True)
    config = json.loads(model["config"])
    # It names code in a repository, which is not there and would not be run.
    config.pop("auto_map", None)
    draft = folder / str(os.getpid())
    draft.write_text(json.dumps(config))
    draft.replace(folder / "config.json")
    return folder


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def why_not(order: dict[str, Any], version: str | None) -> str | None:
    package, name, wanted = order["package"], order["name"], order["version"]
    if version is None:
        return (
            f"{sys.executable} has no {name}; --python names the Python that has yours, which "
            f"`pip install {package}` installs"
        )
    if wanted and not f"{version}.".startswith(f"{wanted}."):
        return f"--runtime asks for {name} {wanted}, and {sys.executable} has {version}"
    return None


def arguments_of(order: dict[str, Any], answer: dict[str, Any]) -> list[str]:
    model = folder_for(order["model"])
    arguments = [str(model), "--load-format", "dummy", *order["arguments"]]
    if draft := order.get("draft"):
        path = str(folder_for(draft))
        arguments = [word.replace(order["draft_mark"], path) for word in arguments]
    takes_images = order["text_only_flag"] not in arguments and supply_processor(
        model, order["model"]["folder"]
    )
    if takes_images is False and order["text_only_flag"] not in arguments:
        answer["lacks_processor"] = True
        arguments += [order["text_only_flag"]] if order["text_only_flag"] else []
    if not takes_images:
        arguments.append("--skip-tokenizer-init")
    if order["package"] == "vllm" and "--data-parallel-size" in arguments:
        arguments += ["--api-server-count", "1"]
    return [*arguments, "--host", "127.0.0.1", "--port", str(free_port())]


def main(folder: Path) -> None:
    order = json.loads((folder / "order.json").read_text())
    try:
        version = metadata.version(order["package"])
    except metadata.PackageNotFoundError:
        version = None
    if refusal := why_not(order, version):
        (folder / "answer.json").write_text(json.dumps({"refusal": refusal}))
        return
    answer = {"version": version}
    module, words = _PROGRAMS[order["package"]]
    sys.argv[1:] = [*words, *arguments_of(order, answer)]
    (folder / "answer.json").write_text(json.dumps(answer))
    os.environ |= _VARIABLES
    # It runs tools of its own environment, such as ninja.
    os.environ["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    with (folder / "server.log").open("a") as log:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log.fileno(), stream.fileno())
    runpy.run_module(module, run_name="__main__")


if __name__ == "__main__":
    main(Path(sys.argv[1]))

"""A folder can include only the folders that it links, and stays small."""

import json
import re
import shlex
import subprocess

import pytest
from harness import BUILD, ROOT


def can_include(target, header):
    entries = json.loads((BUILD / "compile_commands.json").read_text())
    entry = next(e for e in entries if f"CMakeFiles/{target}.dir/" in e["output"])
    words = shlex.split(entry["command"])
    probe = f'#if !__has_include("{header}")\n#error\n#endif\n'
    command = [*words[: words.index("-o")], "-E", "-x", "c++", "-"]
    return (
        subprocess.run(command, input=probe, cwd=BUILD, text=True, capture_output=True).returncode
        == 0
    )


@pytest.mark.parametrize(
    ("target", "linked", "not_linked"),
    [
        ("memprof.base", "memprof/error.hpp", "profile/runs.hpp"),
        ("memprof.recording", "profile/runs.hpp", "hardware/catalogue.hpp"),
        ("memprof.analysis", "hardware/catalogue.hpp", "models/architecture/model_spec.hpp"),
        ("memprof.exec", "analysis/advice.hpp", "memprof/job.hpp"),
        ("memprof_profiler", "recording/ledger.hpp", "memprof/job.hpp"),
        ("memprof.kernels", "kernels/format.hpp", "models/decoder/weights.hpp"),
        ("memprof.architecture", "base/text.hpp", "models/formats/config.hpp"),
        ("memprof.footprint", "analysis/advice.hpp", "models/runtimes/runtime.hpp"),
        ("memprof.vllm", "models/workers/worker.hpp", "models/questions/search.hpp"),
        ("memprof.questions", "models/runtimes/runtime.hpp", "models/decoder/decoder.hpp"),
        ("memprof.engine", "models/workers/protocol.hpp", "cli/render/formats/text.hpp"),
        ("memprof.serve", "cli/render/formats/text.hpp", "cli/top/snapshot.hpp"),
        ("memprof.commands", "cli/request/request.hpp", "cli/top/snapshot.hpp"),
        ("memprof.others", "exec/launch.hpp", "ATen/ATen.h"),
    ],
)
def test_includes(target, linked, not_linked):
    assert can_include(target, linked)
    assert not can_include(target, not_linked)


def source_files(*folders):
    paths = (path for folder in folders for path in (ROOT / folder).rglob("*"))
    return [path for path in paths if path.is_file() and "__pycache__" not in path.parts]


def test_no_folder_has_over_25_files():
    files = source_files("libprofiler", "models", "kernels", "cli", "tests", "bench", "docs")
    folders = [path.parent for path in files]
    assert {folder for folder in folders if folders.count(folder) > 25} == set()


def test_only_a_runtimes_own_folder_asks_for_it():
    names = r"(transformers|server|vllm|llama[._]cpp)"
    asks = re.compile(
        rf'[=!]= (Runtime::{names}|"{names}")|case Runtime::|include "models/runtimes/{names}/'
    )
    askers = {
        str(path.relative_to(ROOT))
        for path in source_files("libprofiler", "models", "cli")
        if path.suffix in (".cpp", ".hpp") and asks.search(path.read_text())
    }
    outside = {path for path in askers if not re.match(f"models/runtimes/{names}/", path)}
    # SGLang's layers are a fork of vLLM's, and hold their weights by its rules.
    for path in [path for path in outside if path.startswith("models/runtimes/sglang/")]:
        if not asks.search((ROOT / path).read_text().replace("runtimes/vllm/weights.hpp", "")):
            outside.remove(path)
    # The first reads what old releases wrote, and `top` recognises other people's processes.
    assert {path for path in outside if not path.startswith("cli/top/")} == {
        "libprofiler/src/profile/migrate.cpp"
    }

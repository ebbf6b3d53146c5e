"""A folder can include only the folders that it links."""

import json
import shlex
import subprocess

import pytest
from harness import BUILD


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
        ("memprof.job", "models/runtimes/transformers/styles.hpp", "models/decoder/decoder.hpp"),
        ("memprof.engine", "models/workers/protocol.hpp", "cli/render/formats/text.hpp"),
        ("memprof.serve", "cli/render/formats/text.hpp", "cli/top/snapshot.hpp"),
        ("memprof.commands", "exec/launch.hpp", "ATen/ATen.h"),
    ],
)
def test_includes(target, linked, not_linked):
    assert can_include(target, linked)
    assert not can_include(target, not_linked)

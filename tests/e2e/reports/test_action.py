"""The GitHub Action: its steps, run as a runner would run them, and actionlint's view of it."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml
from harness import MEMPROF, ROOT

ACTION = yaml.safe_load((ROOT / "action.yml").read_text())
SMALL = "run --model gpt2 --gpu t4 --context 64 --no-advice"


class Job:
    """A checkout of a branch, which has a remote."""

    def __init__(self, folder):
        self.folder, self.checkout = folder, folder / "checkout"
        subprocess.check_call(["git", "init", "-q", "--bare", "-b", "trunk", folder / "origin"])
        subprocess.check_call(["git", "clone", "-q", folder / "origin", self.checkout])
        self.git("checkout -qB trunk")
        self.git("-c user.name=test -c user.email=test@example.com commit -qm Start --allow-empty")
        self.git("push -q origin trunk")

    def git(self, arguments):
        return subprocess.check_output(["git", *arguments.split()], cwd=self.checkout, text=True)

    def pushed(self):
        return self.git("log --format=%s --name-only origin/trunk").split("\n")

    def step(self, name, path, **inputs):
        [step] = [step for step in ACTION["runs"]["steps"] if step.get("id") == name]
        values = {name: spec.get("default") for name, spec in ACTION["inputs"].items()}
        values |= {name.replace("_", "-"): value for name, value in inputs.items()}
        files = {name: self.folder / name for name in ("GITHUB_STEP_SUMMARY", "GITHUB_OUTPUT")}
        for file in files.values():
            file.write_text("")
        environment = {
            name: re.sub(r"\$\{\{ inputs\.(\S+) \}\}", lambda match: values[match[1]], text)
            for name, text in step.get("env", {}).items()
        }
        environment |= files | {"GITHUB_ACTION_PATH": ROOT, "RUNNER_TEMP": self.folder}
        result = subprocess.run(
            ["bash", "-eo", "pipefail", "-c", step["run"]],
            cwd=self.checkout,
            env=os.environ | environment | {"PATH": path},
        )
        self.summary, outputs = (file.read_text() for file in files.values())
        self.outputs = dict(line.split("=", 1) for line in outputs.splitlines())
        return result.returncode

    def gate(self, command=SMALL, **inputs):
        path = f"{MEMPROF.parent}:{os.environ['PATH']}"
        return self.step("gate", path, command=command, **inputs)


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path)


def test_a_baseline_is_made_held_to_and_moved(job):
    assert job.gate() == 2
    assert "update-baseline: true" in job.summary

    (job.checkout / "unrelated").touch()
    job.git("add unrelated")
    assert job.gate(update_baseline="true") == 0
    assert "FITS" in job.summary
    assert job.pushed() == ["Update the memory baseline", "", "ci/memory.json", "Start", ""]

    assert job.gate(SMALL.replace(" --gpu", " \\\n  --gpu")) == 0
    assert "PASSED" in job.summary
    with open(job.outputs["profile"]) as profile:
        assert json.load(profile)["runs"][0]["status"] == "ok"

    baseline = job.checkout / "ci" / "memory.json"
    smaller = json.loads(baseline.read_text())
    smaller["runs"][0]["memory"]["peak_bytes"] //= 2
    baseline.write_text(json.dumps(smaller))
    job.git("-c user.name=test -c user.email=test@example.com commit -qam Smaller")
    assert job.gate() == 1
    assert "FAILED" in job.summary
    assert job.gate(limits="--max-growth '150 %'") == 0
    assert job.gate(limits="--max-growth some") == 2
    assert "--max-growth" in job.summary

    assert job.gate(update_baseline="true", limits="--budget 1MiB") == 1
    assert json.loads(baseline.read_text()) == smaller
    assert job.gate(update_baseline="true") == 0
    assert job.pushed().count("Update the memory baseline") == 2
    assert job.gate() == 0


def test_small_changes_leave_the_baseline_so_that_they_add_up(job):
    assert job.gate(update_baseline="true") == 0
    baseline = job.checkout / "ci" / "memory.json"
    profile = json.loads(baseline.read_text())
    peak = profile["runs"][0]["memory"]["peak_bytes"]
    for share, updates in (1, 1), (0.985, 1), (0.97, 2), (1.2, 3):
        profile["runs"][0]["memory"]["peak_bytes"] = int(share * peak)
        baseline.write_text(json.dumps(profile))
        job.git("-c user.name=test -c user.email=test@example.com commit -qam Earlier")
        assert job.gate(update_baseline="true") == 0
        assert job.pushed().count("Update the memory baseline") == updates


def test_a_program_that_fails_never_becomes_the_baseline(job):
    assert job.gate("exec --gpu t4 -- sh -c 'exit 7'", update_baseline="true") == 7
    assert "status 7" in job.summary
    assert job.gate("run --model gpt2 --gpu t5", update_baseline="true") == 2
    assert "saved no profile" in job.summary
    assert job.pushed() == ["Start", ""]


def test_a_push_that_is_refused_fails_the_job(job):
    job.git("remote set-url origin nowhere")
    assert job.gate(update_baseline="true") == 3
    assert "contents: write" in job.summary


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ({"command": ""}, "must start with run or exec"),
        ({"command": "memprof run"}, "must start with run or exec"),
        ({"command": "exec -- python 'a"}, "a quote in command"),
        ({"update_baseline": "yes"}, "true or false"),
        ({"update_baseline": "true"}, "needs a branch"),
    ],
)
def test_bad_inputs_are_named(inputs, cause, job):
    job.git("checkout -q --detach")
    assert job.gate(**inputs) == 2
    assert cause in job.summary


def test_the_jobs_own_memprof_is_preferred(job):
    assert (job.step("find", f"{MEMPROF.parent}:/usr/bin:/bin"), job.outputs) == (0, {})
    assert job.step("find", "/usr/bin:/bin") == 0
    assert re.fullmatch("memprof-lite-[0-9a-f]{64}", job.outputs["key"])


def test_actionlint_accepts_it_and_the_documented_workflow(job):
    if not shutil.which("actionlint"):
        pytest.skip("actionlint is not installed (./dev test-peers)")
    shutil.copy(ROOT / "action.yml", job.checkout)
    workflows = job.checkout / ".github" / "workflows"
    workflows.mkdir(parents=True)
    # actionlint reads the steps of workflows alone, so the action's become one.
    inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
    outputs = {name: output["value"] for name, output in ACTION["outputs"].items()}
    steps = {"runs-on": "ubuntu-latest", "outputs": outputs, "steps": ACTION["runs"]["steps"]}
    (workflows / "steps.yml").write_text(
        yaml.safe_dump({"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"gate": steps}})
    )
    [documented] = re.findall("```yaml\n(.*?)```", (ROOT / "docs/compare.md").read_text(), re.S)

    def complaints(workflow):
        (workflows / "memory.yml").write_text(workflow.replace("OWNER/memprof@main", "./"))
        result = subprocess.run(["actionlint"], cwd=job.checkout, capture_output=True, text=True)
        return result.stdout + result.stderr

    assert complaints(documented) == ""
    assert '"limit" is not defined' in complaints(documented.replace("limits:", "limit:"))


def test_the_build_is_cached_before_the_gate_can_fail(job):
    steps = [step.get("id") or step.get("uses", "") for step in ACTION["runs"]["steps"]]
    [saving] = [step for step in steps if step.startswith("actions/cache/save@")]
    assert steps.index(saving) < steps.index("gate")


def test_a_runner_without_conda_is_told_from_one_with_it(job):
    tools = job.folder / "tools"
    tools.mkdir()
    for program in Path("/usr/bin").iterdir():
        if program.name not in ("conda", "micromamba", "memprof"):
            (tools / program.name).symlink_to(program)
    assert (job.step("find", str(tools)), job.outputs["lacks-conda"]) == (0, "true")
    (tools / "conda").symlink_to("true")
    assert (job.step("find", str(tools)), "lacks-conda" in job.outputs) == (0, False)

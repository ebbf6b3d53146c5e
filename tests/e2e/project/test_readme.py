"""The README's commands, as a reader would paste them."""

import json
import re
import shutil
import subprocess
import urllib.request

import pytest
from gguf_models import MODELS, write_model
from harness import MEMPROF, ROOT

README = (ROOT / "README.md").read_text()
COMMANDS = [line.partition("#")[0].strip() for line in re.findall(r"(?m)^    \./dev (.*)", README)]
HEADLINE, _, *QUESTIONS = COMMANDS
LAYER = "import torch\nlayer = torch.nn.Linear(512, 512).cuda()\n"
PROGRAMS = {
    "infer.py": LAYER + "with torch.no_grad():\n    layer(layer.weight)\n",
    "finetune.py": LAYER
    + "optimizer = torch.optim.AdamW(layer.parameters())\n"
    + "while True:\n    layer(layer.weight).sum().backward()\n    optimizer.step()\n",
}


def paste(memprof, command):
    shell = ["bash", "-c", f'"$0" {command}', MEMPROF]
    options = {"cwd": memprof.folder, "env": memprof.environment, "text": True}
    return subprocess.check_output(shell, stderr=subprocess.STDOUT, **options)


def test_the_sample_is_what_the_first_command_prints(memprof):
    if shutil.which("nvidia-smi"):
        pytest.skip("the sample is from a machine with no GPU")
    report = memprof(HEADLINE).stdout
    assert report.startswith(re.search(r"(?s)```text\n(.*?)```", README)[1])
    assert len(report.splitlines()) <= 50
    assert COMMANDS[1] == "test"


@pytest.mark.parametrize("command", [c for c in QUESTIONS if c != "serve"])
def test_each_question_gets_an_answer(command, memprof, headline):
    for name in ("baseline.json", "profile.json"):
        memprof.write(name, headline)
    for name, text in PROGRAMS.items():
        (memprof.folder / name).write_text(text)
    if "model.gguf" in command:
        write_model(memprof.folder / "model.gguf", next(iter(MODELS.values())))
    printed = paste(memprof, command)
    if "report.html" in command:
        printed = (memprof.folder / "report.html").read_text()
    assert re.search(r"FITS?\b|CHEAPEST|PASSED|memprof top", printed), printed


def test_the_browser_gets_a_page(memprof):
    assert "serve" in QUESTIONS
    with memprof.start("serve --port 0") as server:
        address = re.search(r"http://\S+", server.stderr.readline())[0]
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        page = direct.open(address).read()
        server.terminate()
    assert b"<form" in page


def test_every_link_between_pages_leads_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page.name, path)
            titles = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor else [""]
            anchors = [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
            assert anchor in anchors, (page.name, path, anchor)


def test_the_page_of_warnings_is_the_table_and_the_hook_has_no_other_code(memprof):
    rows = memprof("list findings --format markdown").stdout.splitlines()
    page = (ROOT / "docs" / "findings.md").read_text().splitlines()
    assert [row for row in page if row.startswith("|")] == [
        row for row in rows if row.startswith("|")
    ]
    hook = "".join(path.read_text() for path in (ROOT / "libprofiler").rglob("*.py"))
    used = set(re.findall(r'findings\["(\w+)"\]', hook))
    listed = json.loads(memprof("list findings --json").stdout)["findings"]
    assert used
    assert used <= {row["code"] for row in listed}

"""Runs in vLLM's environment. Prints its parser's flags, and what it makes of each line."""

import json
import shlex
import sys

import vllm.platforms
from vllm.platforms.cpu import CpuPlatform

# Its defaults ask for a device.
vllm.platforms._current_platform = CpuPlatform()

from vllm.entrypoints.cli.serve import ServeSubcommand  # noqa: E402
from vllm.utils.argparse_utils import FlexibleArgumentParser  # noqa: E402

parser = FlexibleArgumentParser()
serve = ServeSubcommand().subparser_init(parser.add_subparsers())


def read(line):
    words = shlex.split(line)
    try:
        return vars(parser.parse_args(words[words.index("serve") :]))
    except SystemExit:
        return None


flags = [
    (action.option_strings, action.nargs) for action in serve._actions if action.dest != "help"
]
with open(sys.argv[1], "w") as answer:
    json.dump({"flags": flags, "read": [read(line) for line in sys.stdin]}, answer, default=str)

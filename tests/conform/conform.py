"""Draws deployments at random, starts the real engine for each, and holds the rules to it."""

import argparse
import importlib
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random, SystemRandom

sys.path += [str(Path(__file__).parents[1] / folder) for folder in ("e2e", "stack")]

from deployments import figures_of, judge, name_of, size
from draw import draw_users
from stacks import programs_of

RESULTS = Path(__file__).parent / "results"
STACKS = {"vllm": "vllm-0.36", "sglang": "sglang-0.5"}


def examine(engine, seed, index, python):
    random = Random(f"{engine} {seed} {index}")
    case = importlib.import_module(f"draw_{engine}").draw(random)
    run = size(case, python=python)
    if isinstance(run, str):
        return case | {"unanswered": run[:300]}
    case["version"], case["real"] = run["engine"]["version"], figures_of(run)
    case["users"] = draw_users(random, case["real"])
    print(*(note for note in run.get("notes", ()) if "log is" in note), file=sys.stderr)
    return case


def report(cases, path):
    """Saves each case as it comes, with the misses of today's rules. Returns whether all held."""
    kept, closes = [], 0
    for index, case in enumerate(cases):
        line, misses, is_close = (
            judge(case) if "real" in case else (case["unanswered"], ["unanswered"], False)
        )
        closes += is_close
        kept.append(case | {"misses": misses})
        print(f"{index:2} {name_of(case)}\n     {line} {' '.join(misses).upper()}", flush=True)
        path.write_text("[\n" + ",\n".join(map(json.dumps, kept)) + "\n]\n")
    counts = {
        kind: sum(kind in case["misses"] for case in kept)
        for kind in ("verdict", "pool", "users", "refused", "unanswered")
    }
    print(f"{path.name}: of {len(kept)}, {closes} too close to call; misses: {counts}")
    return not any(counts.values()) and 10 * closes <= len(kept)


def main():
    parser = argparse.ArgumentParser(prog="./dev conform", description=__doc__)
    parser.add_argument("count", type=int, help="with 0, the saved starts are judged again")
    parser.add_argument("--engine", choices=STACKS, default="vllm")
    parser.add_argument("--seed", type=int, help="default: a new one")
    parser.add_argument("--python", help="that of another release [the pinned one]")
    parser.add_argument("--jobs", type=int, default=1)
    given = parser.parse_args()
    engine = given.engine
    if given.count == 0:
        paths = sorted(RESULTS.glob(f"{engine}-{given.seed or '*'}.json"))
        held = [report(json.loads(path.read_text()), path) for path in paths]
        return all(held)
    seed = given.seed or SystemRandom().randrange(1, 10**6)
    python = given.python or str(programs_of(STACKS[engine]) / "python")
    with ThreadPoolExecutor(given.jobs) as pool:
        cases = pool.map(lambda index: examine(engine, seed, index, python), range(given.count))
        return report(cases, RESULTS / f"{engine}-{seed}.json")


if __name__ == "__main__":
    sys.exit(not main())

"""The level and power of every default test and interval, as a Markdown table.

python benchmarks/levels.py [--draws 1000] [part of a name ...]

Each levels_*.py has `designs()`, which yields a label and a `trial(random, effect)`. A trial
simulates one data set and says whether the 5% test rejected, or the 95% interval missed. It may
give several such answers, which are pooled, and None for an `effect` that it does not have.
"""

import argparse
import importlib
import warnings
import zlib
from pathlib import Path

import numpy as np

import regkit as rk


def everything():
    for path in sorted(Path(__file__).parent.glob("levels_*.py")):
        for label, trial in importlib.import_module(path.stem).designs():
            yield path.stem.removeprefix("levels_"), label, trial


def rate(label, trial, effect, draws, seed):
    """Each draw has its own seed, so a row does not depend on which others are run."""
    answers, refused = [], 0
    for draw in range(draws):
        random = np.random.default_rng([seed, zlib.crc32(label.encode()), effect, draw])
        try:
            answer = trial(random, effect)
        except rk.RegkitError:
            refused += 1
            continue
        if answer is None:
            return ""
        answers.extend(np.ravel(answer))
    text = f"{np.mean(answers):.1%}" if answers else "none"
    return text + f" ({refused:,} refused)" * bool(refused)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help="run only designs whose name has one of these")
    parser.add_argument("--draws", type=int, default=1000, help="for a level; power takes a fifth")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    warnings.simplefilter("ignore", rk.RegkitWarning)
    print("| Models | Design | Rejects or misses, with no effect | With an effect |")
    print("|---|---|--:|--:|")
    for kind, label, trial in everything():
        name = f"{kind} {label}".lower()
        if not options.names or any(part.lower() in name for part in options.names):
            level = rate(label, trial, False, options.draws, options.seed)
            power = rate(label, trial, True, max(options.draws // 5, 1), options.seed)
            shown = label.replace("|", "\\|")
            print(f"| {kind} | {shown} | {level} | {power} |", flush=True)
    error = (0.05 * 0.95 / options.draws) ** 0.5
    print(f"\n{options.draws:,} simulated data sets each: a true 5% shows within ±{2 * error:.1%}.")


if __name__ == "__main__":
    main()

"""Write mixed.json from lme4, lmerTest and emmeans, and then check that regkit's likelihood is
never the worse on the random designs: python tests/reference/mixed.py [designs]

Needs Rscript on the PATH. The tests check the first of these designs without it.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parent))

import mixed_cases  # noqa: E402

import regkit as rk  # noqa: E402

count = int(sys.argv[1]) if sys.argv[1:] else 360
designs = [mixed_cases.design(seed) for seed in range(count)]
real = {name: (data(), *rest) for name, (data, *rest) in mixed_cases.REAL.items()}

with tempfile.TemporaryDirectory() as folder:

    def written(name, data, formula, reml, weights):
        path = Path(folder, f"{name}.csv")
        data.assign(given=data[weights] if weights else 1).to_csv(
            path, index=False, float_format="%.17g"
        )
        return {"path": str(path), "formula": formula, "reml": reml}

    tasks = {
        "real": {name: written(name, *case) for name, case in real.items()},
        "designs": [written(seed, *case) for seed, case in enumerate(designs)],
    }
    Path(folder, "tasks.json").write_text(json.dumps(tasks))
    command = ["Rscript", HERE / "mixed.R", Path(folder, "tasks.json"), HERE / "mixed.json"]
    subprocess.run(command, check=True)

gains, theirs = {}, json.loads((HERE / "mixed.json").read_text())["designs"]
for seed, ((data, formula, reml, weights), llf) in enumerate(zip(designs, theirs)):
    if llf is not None:  # lme4 refuses some
        gains[seed] = rk.MixedLM(formula, data, weights=weights).fit(reml).llf - llf
worse = [seed for seed, gain in gains.items() if gain < -1e-7]
better = np.count_nonzero(np.array(list(gains.values())) > 1e-4)
print(f"{len(gains)} designs; higher than lme4's best on {better}; lower on {len(worse)}: {worse}")
sys.exit(bool(worse))

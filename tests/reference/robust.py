"""Write robust.json from R: python tests/reference/robust.py"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parent))

import datasets  # noqa: E402


def data():
    """Simulated, with a copy of the response in which one value in twelve is far too high."""
    frame = datasets.simulated(200, 3)
    return frame.assign(spoiled=frame.y + (frame.index % 12 == 5) * (4 + frame.k / 4))


def clustered():
    """Simulated, with enough firms for two estimates of the clustered errors to agree."""
    frame = datasets.simulated(6000).assign(firm=lambda d: d.index // 6)
    shared = np.random.default_rng(1).normal(size=(2, 1000))[:, frame.firm]
    return frame.assign(x=frame.x + 3 * shared[0], y=frame.y + 3 * shared[0] + 2 * shared[1])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for name, frame in {"data": data(), "clustered": clustered()}.items():
            frame.to_csv(Path(folder, f"{name}.csv"), index=False, float_format="%.17g")
        subprocess.run(["Rscript", HERE / "robust.R", folder, HERE / "robust.json"], check=True)

"""Write expected.json from R: python tests/reference/make_expected.py

Needs Rscript on the PATH, with the packages that expected.R loads.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parent))

import datasets  # noqa: E402

with tempfile.TemporaryDirectory() as folder:
    for name in ("base", "wages", "panel", "imports", "crime"):
        getattr(datasets, name)().to_csv(
            Path(folder, f"{name}.csv"), index=False, float_format="%.17g"
        )
    subprocess.run(["Rscript", HERE / "expected.R", folder, HERE / "expected.json"], check=True)

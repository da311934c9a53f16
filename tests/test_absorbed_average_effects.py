"""Average effects through a link, with absorbed effects and with dummies. The data is simulated."""

import numpy as np
import pandas as pd
import pytest
from support import close

import regkit as rk


@pytest.mark.parametrize(("effects", "dummies"), [("a", "C(a)"), ("a[t] + b", "C(a) * t + C(b)")])
@pytest.mark.parametrize("model", [rk.Poisson, rk.Logit])
def test_errors_count_the_effects_own_variance(model, effects, dummies):
    random = np.random.default_rng(0)
    data = pd.DataFrame(random.normal(size=(400, 3)), columns=["x", "z", "t"])
    data[["a", "b", "g"]] = random.integers(0, 4, (400, 3))
    counts = random.poisson(np.exp(data.x / 2))
    data["y"] = counts if model is rk.Poisson else np.minimum(counts, 1)
    ours, theirs = (
        model(f"y ~ x + z + I(z**2) + C(g) {ending}", data).fit().marginal_effects(["x", "z", "g"])
        for ending in (f"| {effects}", f"+ {dummies}")
    )
    close(ours, theirs, 1e-7)

"""A known group never passes for a new one."""

import numpy as np
import pandas as pd
import pytest
from support import close, refuses

import regkit as rk


@pytest.fixture(scope="module")
def result():
    random, subject = np.random.default_rng(0), np.arange(120) // 6 + 300
    y = random.normal(size=120) + 3 * np.sin(subject)
    return rk.MixedLM("y ~ (1 | Subject)", pd.DataFrame({"y": y, "Subject": subject})).fit()


def test_a_known_label_of_another_type_is_refused_among_others(result):
    with refuses("here one is '308'"):
        result.predict({"Subject": [301, "308"]})
    close(result.predict({"Subject": [301, "someone new"]}).iloc[1], result.params.iloc[0])


def test_a_misspelt_column_is_refused(result):
    with refuses("this data has 'subject '"):
        result.predict({"subject ": [308]})
    close(result.predict({"other": [308]}).iloc[0], result.params.iloc[0])

"""Party identification, as ordered and as unordered classes.

The data is the American National Election Study of 1996, as bundled with statsmodels.
"""

import pandas as pd
import statsmodels.api as sm

import regkit as rk

voters = sm.datasets.anes96.load_pandas().data
names = ["Democrat", "Independent", "Republican"]
voters["party"] = pd.cut(voters["PID"], [-1, 1, 4, 6], labels=names)
formula = "party ~ selfLR + age + educ + income"

ordered = rk.OrderedLogit(formula, voters).fit()
print(ordered.summary())
print(ordered.diagnose())

# Without the order, each party has its own slopes. Are they worth their number?
unordered = rk.MNLogit(formula, voters).fit()
print(rk.rank({"ordered": ordered, "unordered": unordered}))
print(unordered.anova())
print(unordered.marginal_effects("selfLR"))
print(unordered.adjusted_means("selfLR", at={"selfLR": [2, 4, 6]}))
unordered.plot_effect("selfLR")

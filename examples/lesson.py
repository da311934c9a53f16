"""Four ideas behind regression, on simulated data in which the truth is known."""

import numpy as np
import pandas as pd

import regkit as rk

random = np.random.default_rng(0)
ability = random.normal(size=2000)
data = pd.DataFrame({"ability": ability, "school": 12 + ability + random.normal(size=2000)})
data["pay"] = 1.0 * data["school"] + 2.0 * data["ability"] + random.normal(size=2000)
long = rk.OLS("pay ~ school + ability", data).fit()

print("1. A fit is a projection: the residuals are orthogonal to every regressor.")
print(f"   residuals . school = {long.resid @ data['school']:.1e}")
print(f"   explained + residual = {long.ess + long.ssr:.2f}; total = {long.centered_tss:.2f}\n")

print("2. A slope uses only the part of its regressor that the others leave.")
left = {name: rk.OLS(f"{name} ~ ability", data).fit().resid for name in ("pay", "school")}
partial = rk.OLS("pay ~ 0 + school", left).fit()
print(f"   partialled out: {partial.params['school']:.4f}; whole: {long.params['school']:.4f}\n")

print("3. Leaving out ability adds its effect, times its slope on school.")
short = rk.OLS("pay ~ school", data).fit()
bias = long.params["ability"] * rk.OLS("ability ~ school", data).fit().params["school"]
print(rk.table({"short": short, "long": long}))
print(f"   {long.params['school']:.4f} + {bias:.4f} = {short.params['school']:.4f}\n")

print("4. A penalty buys less variance with some bias; the best total lies between.")
x = pd.DataFrame(random.normal(size=(40, 20))).add_prefix("x")
truth = random.normal(0, 0.25, 20)
for lam in (0, 5, 15, 50, 500):
    samples = (x.assign(y=x @ truth + random.normal(size=40)) for _ in range(100))
    slopes = np.array([rk.Ridge("y ~ .", sample, lam=lam).fit().params[1:] for sample in samples])
    bias, variance = ((slopes.mean(axis=0) - truth) ** 2).sum(), slopes.var(axis=0).sum()
    print(f"   lam {lam:>3}: bias² {bias:.2f} + variance {variance:.2f} = {bias + variance:.2f}")

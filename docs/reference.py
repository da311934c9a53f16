"""The site's reference pages, and a Griffe extension that completes them.

Many members of a result are assigned, not written with ``def``, so reading the source alone misses
them. The extension takes them from the classes themselves.
"""

import inspect

import griffe

import regkit as rk
from regkit.report import checks, diagnosis, prediction, render, resampling
from regkit.results import classes, glm, instrumental, linear, mixed, penalised, robust
from regkit.results.members import Optional

MODELS = {
    "OLS WLS GLS": linear.LeastSquaresResult,
    "GLM Logit Probit Poisson NegativeBinomial": glm.GLMResult,
    "OrderedLogit OrderedProbit": classes.OrderedResult,
    "MNLogit": classes.MultinomialResult,
    "IV": instrumental.IVResult,
    "QuantReg": robust.QuantileResult,
    "RLM": robust.RobustResult,
    "MixedLM": mixed.MixedResult,
    "Ridge Lasso ElasticNet": penalised.PenalisedLinearResult,
}
FUNCTIONS = """table plot_coefficients compare rank cross_validate fit_each stepwise best_subset
    load RegkitError RegkitWarning"""
REPORTS = [
    render.Document,
    diagnosis.Diagnosis,
    prediction.Prediction,
    checks.Validation,
    resampling.Bootstrap,
    robust.Quantiles,
]
EXAMPLES = (
    "In the examples, `data` is 200 simulated rows of `wage`, `educ`, `exper`, `job` and `firm`. "
    "`small` is the OLS fit of `wage ~ educ`, and `full` of `wage ~ educ + exper + C(job)`."
)


def _path(item):
    return f"{item.__module__}.{item.__qualname__}"


def _page(title, opening, items, inherited=()):
    options = f"\n    options: {{inherited_members: {list(inherited)}}}"
    entries = [f"::: {_path(item)}{options}" for item in dict.fromkeys(items)]
    return "\n\n".join([f"# {title}", opening, EXAMPLES, *entries])


def _classes_of_models():
    rows = ["| Model | Its result has the members of |", "|---|---|"]
    for names, kind in MODELS.items():
        links = (f"[{base.__name__}][{_path(base)}]" for base in reversed(kind.__mro__[:-1]))
        rows.append(f"| {names.replace(' ', ', ')} | {', '.join(links)} |")
    return "\n".join(rows)


def pages():
    """Each page's Markdown, by its file's name."""
    models = [getattr(rk, name) for name in (*" ".join(MODELS).split(), "AR1", "Estimator")]
    functions = [getattr(rk, name) for name in FUNCTIONS.split()]
    shown = {*models, *functions, rk.Result}
    others = [item for name in rk.__all__ if (item := getattr(rk, name)) not in shown]
    formats = [name for name in vars(render.Renderable) if name.startswith(("as_", "to_"))]
    return {
        "reference.md": _page(
            "Models",
            f"Every model also takes the settings of [Estimator][{_path(rk.Estimator)}].",
            models,
            ["fit"],
        ),
        "results.md": _page(
            "Results",
            "`dir(result)` lists the members that suit a fit.\n\n" + _classes_of_models(),
            [rk.Result, *rk.Result._kinds],
        ),
        "functions.md": _page("Functions", "Each is used as `rk.<name>`.", functions),
        "reports.md": _page(
            "Reports", "What a result's methods, and `rk.table`, return.", REPORTS, formats
        ),
        "other-names.md": _page(
            "Other names",
            "These serve [plug-ins](writing-an-estimator.md) and "
            "[code from statsmodels](coming-from.md).",
            others,
        ),
    }


class AssignedMembers(griffe.Extension):
    def on_function(self, *, func, **_):
        """Take defaults from the signature: Griffe assumes the first of a set of choices."""
        for section in func.docstring.parsed if func.docstring else ():
            if isinstance(section, griffe.DocstringSectionParameters):
                for described in section.value:
                    if described.name in func.parameters:
                        described.value = func.parameters[described.name].default

    def on_package(self, *, pkg, **_):
        def documented(item):
            return pkg.modules_collection[_path(item)]

        for kind in (rk.Result, *rk.Result._kinds):
            for name, member in vars(kind).items():
                member = member.member if isinstance(member, Optional) else member
                if name.startswith("_") or not member.__doc__:
                    continue
                if isinstance(member, property):
                    entry = griffe.Attribute(name, docstring=griffe.Docstring(member.__doc__))
                    entry.labels.add("property")
                elif inspect.isfunction(member):
                    source = documented(inspect.unwrap(member))
                    entry = griffe.Function(
                        name, parameters=source.parameters, docstring=source.docstring
                    )
                else:
                    continue
                documented(kind).set_member(name, entry)

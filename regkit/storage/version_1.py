"""From a model of format version 1 to one of version 2."""

import math
from typing import Any

import numpy as np

from regkit.linalg.factor import invert_upper
from regkit.storage.records import Reading
from regkit.storage.values import decode, encode

_KEPT = (
    "method", "params", "ssr", "centered_tss", "uncentered_tss", "df", "correlated", "details",
    "warnings", "rho", "log_variance",
)  # fmt: skip


def _record(name: str, fields: Any) -> Any:
    return fields and {"record": name, **fields}


def _factor(model: dict[str, Any]) -> dict[str, Any]:
    columns = dict(model["factor"])
    matrix, kept = columns.pop("matrix"), decode(columns.pop("kept"))
    factor = {"matrix": matrix, "columns": _record("Columns", columns)}
    if kept is None:
        return _record("Factor", factor)
    params = decode(model["params"])
    factor["params"] = encode(np.where(np.isin(np.arange(len(params)), kept), params, np.nan))
    factor["inverse"] = encode(invert_upper(decode(matrix)[: len(kept), kept]))
    return _record("Triangle", factor | {"kept": encode(kept), "shifted": model["coefficients"]})


def migrated(model: dict[str, Any]) -> dict[str, Any]:
    rows, factor, covariance = model["rows"], _factor(model), model["covariance"]
    source = {
        "ledger": _record("Ledger", {name: rows[name] for name in ("rows", "used", "reasons")}),
        "log_det": rows["log_det"], "shift": rows["shift"],
        "weights": model["weights"], "variances": model["variances"],
    }  # fmt: skip
    predictor = {
        "shifted": model["coefficients"],
        "origin": float(decode(model["factor"]["shift"])[-1]),
        "absorbed": _record("FixedEffects", model["effects"]),
    }
    sampling = None
    if covariance is not None:
        covariance["unmeasured"] = covariance.pop("blind")
        if (df := covariance.pop("coefficient_df", None)) is not None:
            loadings = Reading(None).value(factor).loadings  # type: ignore[arg-type]
            saved = {"loadings": encode(loadings), "values": df}
            covariance["reference"] = _record("CoefficientDf", saved)
        left = rows["used"] - model["df"]
        sampling = {
            "root": factor,
            "dispersion": encode(model["ssr"] / left if left > 0 else math.nan),
            "residual": encode(np.append(-decode(model["coefficients"]), 1.0)),
            "counts_df": True,
        }
    # Version 1 did not say how many parameters the errors have.
    nuisance = int("(maximum likelihood)" in str(model["details"]))
    if model["log_variance"] is not None:
        nuisance = int(np.count_nonzero(decode(model["log_variance"]))) - 1
    smearing = rows["smearing"] and {"series": encode(np.log([rows["smearing"]]))}
    return _record("LinearFit", {name: model[name] for name in ("design", *_KEPT)}) | {
        "source": _record("SavedRows", source),
        "predictor": _record("Predictor", predictor),
        "factor": factor,
        "sampling": _record("Sampling", sampling),
        "covariance": _record("Covariance", covariance),
        "penalty": _record("Penalty", model["penalty"]),
        "search": _record("Search", model["search"] and model["search"] | {"ignored": True}),
        "has_constant": model["spans_constant"],
        "nuisance_df": nuisance,
        "saved_smearing": _record("Smearing", smearing),
    }

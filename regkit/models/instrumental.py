"""Regression with instruments."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import regkit.results.instrumental  # noqa: F401
from regkit.arrays import Array
from regkit.data.arguments import Frame
from regkit.data.table import Table
from regkit.errors import check_choice
from regkit.estimators.instrumental import InstrumentalFit, instrumental
from regkit.estimators.least_squares import least_squares
from regkit.fit import Fit
from regkit.formula.expression import lookup
from regkit.formula.instruments import (
    Brackets,
    Roles,
    joint_formula,
    part_of,
    read_brackets,
    updated_brackets,
)
from regkit.formula.variables import Variable
from regkit.inference.covariance import same_covariance
from regkit.models.base import Estimator, open_data
from regkit.models.least_squares import OLS
from regkit.results.base import Result, result_of
from regkit.sample.narrowing import explaining, on_table, with_model_column
from regkit.sample.opening import usable_by
from regkit.sample.protocol import Sample
from regkit.sample.reader import Reader
from regkit.sample.rows import Rows


class IV(Estimator):
    """Instrumental variables: two-stage least squares, or LIML.

    Parameters
    ----------
    formula : str
        Such as ``"wage ~ exper + [educ ~ near2 + near4] | region"``. The brackets hold the
        endogenous terms and their instruments; every other term is its own instrument.
    data : DataFrame
    method : {"2sls", "liml"}
        Limited-information maximum likelihood is less biased when the instruments are many.
    **options
        As for `Estimator`.

    Examples
    --------
    >>> near = data.assign(near=data["educ"] + np.sin(data.index))
    >>> rk.IV("wage ~ exper + [educ ~ near]", near).fit().params.index.tolist()
    ['Intercept', 'exper', 'educ']
    """

    _roles: Roles

    def __init__(self, formula: str, data: Frame, *, method: str = "2sls", **options: Any) -> None:
        if not isinstance(formula, str):
            open_data(formula, data)  # which refuses it
        self.method = str(method).lower()
        check_choice("method", self.method, ("2sls", "liml"))
        brackets = read_brackets(formula)
        super().__init__(brackets.joint, data, **options)
        vars(self).update(self._arranged(brackets))

    def _arranged(self, brackets: Brackets) -> dict[str, Any]:
        """The reader of the joint formula, with its terms in the order of their roles."""
        skipped = self._reader.formula.row_numbers
        formula, roles = joint_formula(
            brackets, self._table.names, (*self._table.reserved, *skipped)
        )
        reader = replace(self._reader, formula=replace(formula, row_numbers=skipped))
        return {"_reader": reader, "_roles": roles}

    def estimate(self, sample: Sample) -> Fit:
        return instrumental(sample, self._roles, self.method == "liml")

    def _changed(
        self, fit: Fit, text: str | None, drop: Sequence[object], dummy: Sequence[object]
    ) -> Estimator:
        brackets = updated_brackets(self._reader.formula, self._roles, text)
        model: Any = super()._changed(fit, brackets.joint, drop, dummy)
        if dummies := [lookup(f"row {label}").source for label in dict.fromkeys(dummy)]:
            arranged = model._arranged(brackets)
            brackets = updated_brackets(
                arranged["_reader"].formula, arranged["_roles"], f". ~ . + {' + '.join(dummies)}"
            )
        return model._replaced(**model._arranged(brackets))

    @property
    def _rows(self) -> Rows:
        return self._fit().source.in_memory("The design matrix").changed()

    @property
    def exog_names(self) -> list[str]:
        """The names of the regressors' columns, which do not include the instruments."""
        return list(self._fit().names)

    def _first_stage(self, fit: InstrumentalFit, column: int) -> Result:
        """The least-squares fit of one joint column on all that is exogenous."""
        joint = fit.joint_sample("first_stage")
        design, reader = joint.design, joint.reader
        exogenous, instruments, _ = self._roles.split(design.formula)
        first, *rest = design.formula.terms[design.owners[column]]
        response = design.variables[first]
        if rest or response.levels is not None or response.fields is not None:
            joint = with_model_column(joint, column)
            response = Variable(lookup(design.names[column]))
        stage = part_of(design, [*exogenous, *instruments], response)
        sample, table = explaining(joint, stage, column), joint.table
        own = replace(reader, formula=stage.formula)
        if joint.ledger.reasons:  # so that a refit leaves out the same rows
            table = table.derive("(second stage)", partial(_used, reader), reader.needs)
            own = own.filtered("(second stage)", "not in the second stage")
        model = object.__new__(OLS)
        vars(model).update(_table=table, _reader=own, _missing=self._missing)
        return result_of(same_covariance(least_squares(on_table(sample, table)), fit), model)


def _used(reader: Reader, table: Table) -> Array:
    return np.asarray(usable_by([reader], table))

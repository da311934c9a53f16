"""One variable of a formula, such as ``log(x)``: Python syntax, run by a small interpreter.

Interpreting it keeps columns apart from functions of the same name, gives each call its own
facts, and lets a saved model be limited to a known list of functions.
"""

import ast
import copy
import operator
import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache, reduce
from typing import Any

import numpy as np
import pandas as pd

from regkit.arrays import Array
from regkit.data.columns import plain_level, plain_levels
from regkit.data.panel import Cohort, Derived, shifted, source_of
from regkit.errors import RegkitError, listing
from regkit.formula.events import Indicators, Staggered, staggered_cells
from regkit.formula.facts import APPLY, LEARN, SHARE, Facts
from regkit.formula.shifts import each_order, is_shift, orders
from regkit.formula.spelling import Masks, quoted, spaced
from regkit.formula.transforms import LEARNING, OTHER, ROW_WISE, SAFE_ATTRIBUTES, power, stateful
from regkit.formula.watching import Watched

_ARITHMETIC = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul,
    ast.Div: operator.truediv, ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod,
    ast.Pow: power,
    ast.USub: operator.neg, ast.UAdd: operator.pos,
}  # fmt: skip
_LOGIC = {
    ast.BitAnd: np.logical_and, ast.And: np.logical_and, ast.BitOr: np.logical_or,
    ast.Or: np.logical_or, ast.Invert: np.logical_not, ast.Not: np.logical_not,
}  # fmt: skip
_COMPARISONS = {
    ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le,
    ast.Gt: operator.gt, ast.GtE: operator.ge,
    ast.In: lambda a, b: pd.Series(a).isin(b).to_numpy(),
    ast.NotIn: lambda a, b: ~pd.Series(a).isin(b).to_numpy(),
}  # fmt: skip
_ABOUT_MISSING = {"fillna", "isna", "isnull", "notna", "notnull", "isnan", "nan_to_num", "ffill"}
_ABOUT_ORDER = {"shift", "cumsum", "rolling", "pct_change", "ewm"}

_LINEAR = {"I", "Q", "offset", "center", "scale", "standardize"}
_STEPS = {"sign", "floor", "ceil", "round", "where", "minimum", "maximum", "clip"}
_SUMS, _PRODUCTS = (ast.Add, ast.Sub), (ast.Mult, ast.Div)

KEYS = "keys "  # starts the name of the fact that lists the keys in use of a lookup table
LINEAR, SMOOTH, STEPPED = range(3)
CATEGORICAL, OFFSET, MULTIPLIER = "C", "offset", "_times"
_ROLES = {"C": CATEGORICAL, "factor": CATEGORICAL, "offset": OFFSET, MULTIPLIER: MULTIPLIER}
_EVENTS = ("i", "sunab")


@dataclass
class Context:
    inputs: Mapping[str, Any]  # the columns
    scope: Mapping[str, Any]  # what the caller supplies
    known: dict[str, Any]
    mode: str
    single: Collection[str] = ()  # the columns that were stored as float32
    counts: Array | None = None  # the rows' frequencies

    def facts(self, site: int) -> Facts:
        return Facts(self.known, site, self.mode, self.counts)

    def supplied(self, name: str, default: object = None) -> Any:
        value = self.scope.get(name, default)
        return value.value if isinstance(value, Watched) else value


Step = Callable[[Context], Any]


@dataclass(frozen=True, slots=True)
class Expression:
    """A variable, compiled. `direct` is the column's name if nothing is computed from it."""

    label: str
    source: str
    columns: tuple[str, ...]
    direct: str | None = None
    role: str | None = None
    calls: tuple[str, ...] = ()  # the names of functions, regkit's or the caller's
    constants: tuple[str, ...] = ()  # the other names that are not columns
    row_wise: bool = True  # made only of operations known to treat each row by itself
    unsafe: str | None = None  # an attribute that a saved model may not use
    run: Step | None = field(default=None, compare=False)
    options: Step | None = field(default=None, compare=False)  # C's contrasts and levels
    shape: int = LINEAR  # how it responds to a small change in a column
    lookups: tuple[str, ...] = ()  # the constants that are used only as tables, in ``x.map(table)``
    sites: tuple[str, ...] = ()  # the function called at each site that can learn facts, or ""
    implied: bool = False  # its ``C`` was not written, but follows from standing after the bar
    event: bool = False  # its options are `Indicators`
    multiplier: str | None = None  # the source of the variable that multiplies those
    canonical: str = ""  # the label with standard quotes and no needless brackets

    @property
    def key(self) -> str:
        """What the variable is called however it is written."""
        return self.canonical or self.label

    @property
    def sources(self) -> tuple[str, ...]:
        """The data's own columns behind `columns`, some of which may be lags."""
        return tuple(dict.fromkeys(map(source_of, self.columns)))

    def __reduce__(self) -> tuple[Any, ...]:
        if self.run is None:
            return lookup, (self.direct, self.role)
        return compile_expression, (self.source, self.sources, self.label != self.key)


def lookup(name: str, role: str | None = None) -> Expression:
    """A column as it is. One named like the intercept keeps its backticks."""
    label = "`Intercept`" if name == "Intercept" else name
    return Expression(label, quoted(name), (name,), name, role, implied=True)


def _number(value: Any) -> Any:
    # numpy adds booleans as "or", and integers made by astype can wrap.
    dtype = getattr(value, "dtype", None)
    return value.astype(np.float64) if dtype is not None and dtype.kind in "biu" else value


def _truth(value: Any) -> Any:
    if getattr(value, "dtype", None) != np.dtype(bool) and not np.isin(value, (0, 1)).all():
        raise TypeError("& and | join comparisons or 0/1 columns, as in (a > 1) & (b == 2)")
    return value


def _defined(value: Any) -> Any:
    # A comparison would turn an undefined value into False.
    if getattr(getattr(value, "dtype", None), "kind", None) == "f" and np.any(
        nan := np.isnan(value)
    ):
        raise FloatingPointError(int(np.argmax(nan)))
    return value


def _called(node: ast.expr) -> str:
    return getattr(node.func, "id", "") if isinstance(node, ast.Call) else ""


def _role_outermost(node: Any) -> ast.expr:
    """``lag(C(g))`` as ``C(lag(g))``."""
    if _called(node) in ("lag", "lead") and node.args:
        inner: Any = _role_outermost(node.args[0])
        node.args[0] = inner
        if _called(inner) in _ROLES and inner.args:
            node.args[0], inner.args[0] = inner.args[0], node
            return inner
    return node


def _continues(node: ast.BinOp) -> bool:
    """Whether the left operand is a sum, product or the like that needs no brackets here."""
    left = getattr(node.left, "op", None) if isinstance(node.left, ast.BinOp) else None
    kinds = (_SUMS, _PRODUCTS, ast.BitAnd, ast.BitOr)
    return any(isinstance(node.op, kind) and isinstance(left, kind) for kind in kinds)


class _Compiler:
    def __init__(self, source: str, names: Collection[str]) -> None:
        self.source, self.names, self.masks = source, names, Masks()
        self.columns: dict[str, None] = {}
        self.calls: dict[str, None] = {}
        self.constants: Counter[str] = Counter()
        self.lookups: Counter[str] = Counter()
        self.shape = LINEAR
        self.row_wise, self.reads = True, 0
        self.multiplier: str | None = None
        self.sites: list[str] = []
        self.unsafe: str | None = None

    def refuse(self, problem: str) -> RegkitError:
        return RegkitError(f"In {self.source}: {problem}")

    def expression(self) -> Expression:
        try:
            tree = self.masks.parse(self.source)
        except (SyntaxError, ValueError) as error:
            if self.source.startswith("as.factor("):
                raise self.refuse("to treat a column as levels, write C(x).") from error
            raise self.refuse(
                "this is not valid Python. Put backticks round a column's name that has spaces or "
                "symbols or is a Python keyword, as in log(`hourly wage`)."
            ) from error
        label = self.masks.unmasked(spaced(self.masks.hide(self.source, strings=False)))
        key, role, options = self.label(), None, None
        tree = _role_outermost(tree)
        event = _called(tree) in _EVENTS
        if isinstance(tree, ast.Call) and event:
            role, (run, options) = CATEGORICAL, self.events(tree)
            tree = tree if run is not None else tree.args[0]
            run = run or self.compile(tree)
        elif isinstance(tree, ast.Call) and _called(tree) in _ROLES:
            role = _ROLES[_called(tree)]
            if role == MULTIPLIER and tree.args:
                label = key = self.label(tree.args[0])
            if not tree.args or (role == OFFSET and len(tree.args) + len(tree.keywords) > 1):
                raise self.refuse("give it one column, as in C(job) or offset(exposure).")
            outer, tree = tree, tree.args[0]
            run = self.compile(tree)
            self.names = ()  # contrasts and levels never refer to columns
            row_wise = self.row_wise
            options, self.row_wise = self.arguments(outer.args[1:], outer.keywords), row_wise
        else:
            run = self.compile(tree)
        columns = tuple(self.columns)
        return Expression(
            label, self.source, columns, self.direct(tree, columns), role, tuple(self.calls),
            tuple(self.constants), self.row_wise, self.unsafe, run, options,
            self.shape if self.row_wise else STEPPED,
            tuple(name for name, uses in self.lookups.items() if uses == self.constants[name]),
            tuple(self.sites), event=event, multiplier=self.multiplier, canonical=key,
        )  # fmt: skip

    def direct(self, node: ast.expr, columns: tuple[str, ...]) -> str | None:
        while isinstance(node, ast.Call) and _called(node) in ("lag", "lead"):
            node = node.args[0]
        is_column = self.column_of(node, set(map(source_of, columns))) is not None
        return columns[0] if is_column else None

    def events(self, call: ast.Call) -> tuple[Step | None, Step]:
        """The values of an event study's indicators, unless they are its first argument's; and
        its options."""
        staggered, count = _called(call) == "sunab", len(call.args)
        if count not in (2, 2 - (not staggered)):
            raise self.refuse(
                "write i(year, treated, ref=2004), i(rel, ref=-1, bin=(-4, 5)) or "
                "sunab(cohort, year)."
            )
        names, self.names = self.names, ()  # the options never refer to columns
        row_wise, given = self.row_wise, self.arguments([], call.keywords)
        self.names, self.row_wise = names, row_wise
        name = self.label(call.args[int(staggered)])

        def indicators(context: Context) -> Indicators:
            if staggered:
                return Staggered.of(name, **given(context)[1])
            return Indicators.given(name, count > 1, **given(context)[1])

        def options(context: Context) -> tuple[list[Indicators], dict[str, object]]:
            return [indicators(context)], {}

        if staggered:
            if (column := self.column_of(call.args[0], self.names)) is None:
                raise self.refuse("its first argument must be a column of first treated periods.")
            cohort, period = self.read(Cohort(column)), self.compile(call.args[1])
            return lambda context: staggered_cells(cohort(context), period(context)), options
        if count > 1:
            self.multiplier = f"{MULTIPLIER}({self.masks.reveal(ast.unparse(call.args[1]))})"
        if all(item.arg != "bin" for item in call.keywords):
            return None, options
        values, self.row_wise = self.compile(call.args[0]), False  # so that dates stay dates
        return lambda context: indicators(context).binned(values(context)), options

    def label(self, tree: ast.expr | None = None) -> str:
        tree = self.masks.parse(self.source) if tree is None else copy.deepcopy(tree)
        for node in reversed(list(ast.walk(tree))):  # unparse alone would recurse down a long sum
            if isinstance(node, ast.BinOp) and _continues(node):
                node.left = ast.Name(ast.unparse(node.left))
        return self.masks.unmasked(ast.unparse(tree))

    def dotted(self, node: ast.expr) -> str | None:
        if isinstance(node, ast.Attribute):
            base = self.dotted(node.value)
            return base and f"{base}.{self.masks.name(node.attr)}"
        return self.masks.name(node.id) if isinstance(node, ast.Name) else None

    def column_of(self, node: ast.expr, names: Collection[str]) -> str | None:
        if isinstance(node, ast.Call) and getattr(node.func, "id", None) == "Q":
            if len(node.args) != 1 or not isinstance(getattr(node.args[0], "value", 0), str):
                raise self.refuse("Q takes a column's name in quotes, as in Q('hourly wage').")
            return node.args[0].value  # type: ignore[attr-defined]
        name = self.dotted(node)
        return name if name in names else None

    def read(self, column: str) -> Step:
        if isinstance(column, Derived) and column in self.names:
            raise self.refuse(f"the data has a column of its own named {column!r}. Rename it.")
        self.columns[column] = None
        self.reads += 1
        return lambda context: context.inputs[column]

    def shift(self, call: ast.Call) -> Step:
        """Any expression treats each row by itself, so its lag is that of its columns' lags."""
        try:
            order = orders(call)
        except ValueError as error:
            raise self.refuse(str(error)) from error
        if not isinstance(order, int):
            raise self.refuse("several orders make several terms, which cannot stand here.")
        outer, self.columns = self.columns, {}
        inner = self.compile(call.args[0])
        own, self.columns = list(self.columns), outer
        if not own:
            raise self.refuse(f"{_called(call)} needs a column of the data.")

        def at(periods: int, again: bool = False) -> Step:
            steps = {name: self.read(shifted(name, periods)) for name in own}

            def run(context: Context) -> Any:
                inputs = {name: step(context) for name, step in steps.items()}
                single = [name for name in own if shifted(name, periods) in context.single]
                mode = APPLY if again else context.mode  # both ends share what is learned
                return inner(replace(context, inputs=inputs, single=single, mode=mode))

            return run

        if _called(call) != "diff":
            return at(order if _called(call) == "lag" else -order)
        now, before = at(0), at(order, again=True)
        return lambda context: _number(now(context)) - _number(before(context))

    def compile(self, node: ast.expr) -> Step:
        column = self.column_of(node, self.names)
        if column is not None:
            return self.read(column)
        method = getattr(self, f"compile_{type(node).__name__.lower()}", None)
        if method is None:
            raise self.refuse(
                f"{self.masks.reveal(ast.unparse(node))} cannot be used in a formula. "
                "Put it in a function of your own, and call that."
            )
        return method(node)

    def apply(self, function: Callable[..., Any], *nodes: ast.expr | None) -> Step:
        steps = [self.compile(node or ast.Constant(None)) for node in nodes]
        return lambda context: function(*[step(context) for step in steps])

    def operation(self, symbol: ast.AST, *operands: ast.expr) -> Callable[..., Any]:
        if type(symbol) in _LOGIC:
            logic, self.shape = _LOGIC[type(symbol)], STEPPED

            def combine(*values: Any) -> Any:
                truths = list(map(_truth, values))
                return reduce(logic, truths) if truths[1:] else logic(*truths)

            return combine
        if isinstance(symbol, ast.Pow) and isinstance(operands[1], ast.Compare):
            raise self.refuse("^ is a power here. For 'one but not both', write != instead.")
        if type(symbol) not in _ARITHMETIC:
            raise self.refuse("the operators @, << and >> cannot be used. Write the sum out.")
        scaled = operands[1:] if isinstance(symbol, ast.Div) else operands
        if isinstance(symbol, ast.FloorDiv | ast.Mod):
            self.shape = STEPPED
        elif isinstance(symbol, ast.Pow) or (
            isinstance(symbol, _PRODUCTS) and not any(isinstance(o, ast.Constant) for o in scaled)
        ):
            self.shape = max(self.shape, SMOOTH)
        function: Any = _ARITHMETIC[type(symbol)]
        return lambda *values: function(*map(_number, values))

    def compile_constant(self, node: ast.Constant) -> Step:
        self.row_wise &= not isinstance(node.value, str)  # text compares with dates as a Series
        return lambda context: node.value

    def compile_name(self, node: ast.Name) -> Step:
        name = self.masks.name(node.id)
        self.constants[name] += 1
        return lambda context: context.supplied(name) if name in context.scope else OTHER[name]

    def compile_binop(self, node: ast.BinOp) -> Step:
        chain = [node]  # run as a loop, however long the sum
        while _continues(chain[-1]):
            chain.append(chain[-1].left)  # type: ignore[arg-type]
        first = self.compile(chain[-1].left)
        links = [
            (self.operation(n.op, n.left, n.right), self.compile(n.right)) for n in chain[::-1]
        ]
        return lambda context: reduce(
            lambda value, link: link[0](value, link[1](context)), links, first(context)
        )

    def compile_unaryop(self, node: ast.UnaryOp) -> Step:
        return self.apply(self.operation(node.op, node.operand), node.operand)

    def compile_boolop(self, node: ast.BoolOp) -> Step:
        return self.apply(self.operation(node.op, *node.values), *node.values)

    def compile_compare(self, node: ast.Compare) -> Step:
        if not all(type(symbol) in _COMPARISONS for symbol in node.ops):
            raise self.refuse("write == or != in place of 'is'.")
        operands = [node.left, *node.comparators]
        if any(isinstance(getattr(o, "op", None), ast.BitAnd | ast.BitOr) for o in operands):
            raise self.refuse(
                "Python applies & and | before comparisons. Put each comparison in brackets, as in "
                "(a == 1) & (b > 2)."
            )
        self.shape = STEPPED
        tests: list[Any] = [_COMPARISONS[type(symbol)] for symbol in node.ops]

        def compare(*values: Any) -> Any:
            pairs = zip(tests, map(_defined, values), map(_defined, values[1:]))
            return reduce(np.logical_and, (test(a, b) for test, a, b in pairs))

        columns = {self.column_of(operand, self.names) for operand in operands}
        steps = [self.compile(operand) for operand in operands]

        def run(context: Context) -> Any:
            values = [step(context) for step in steps]
            if not columns.isdisjoint(context.single):  # a bound may be one of its own values
                values = [plain_level(np.float32(v)) if isinstance(v, float) else v for v in values]
            return compare(*values)

        return run

    def compile_ifexp(self, node: ast.IfExp) -> Step:
        self.shape = STEPPED
        return self.apply(np.where, node.test, node.body, node.orelse)

    def compile_list(self, node: ast.List) -> Step:
        return self.apply(lambda *values: list(values), *node.elts)

    def compile_tuple(self, node: ast.Tuple) -> Step:
        return self.apply(lambda *values: values, *node.elts)

    def compile_dict(self, node: ast.Dict) -> Step:
        pairs = [part for pair in zip(node.keys, node.values) for part in pair]
        return self.apply(lambda *values: dict(zip(values[::2], values[1::2])), *pairs)

    def compile_slice(self, node: ast.Slice) -> Step:
        return self.apply(slice, node.lower, node.upper, node.step)

    def compile_subscript(self, node: ast.Subscript) -> Step:
        self.row_wise = False
        return self.summarising(node, lambda: self.apply(operator.getitem, node.value, node.slice))

    def is_library(self, node: ast.expr) -> bool:
        return getattr(node, "id", None) in ("np", "numpy", "contr")

    def compile_attribute(self, node: ast.Attribute) -> Step:
        name = node.attr
        if name == "cat":
            raise self.refuse("codes differ from one frame to the next. Add them as a column.")
        if name not in SAFE_ATTRIBUTES:
            self.unsafe = name
        if isinstance(node.value, ast.Name) and self.is_library(node.value):
            library = OTHER[node.value.id]
            self.row_wise &= name in ROW_WISE or name in ("pi", "e")
            return lambda context: getattr(library, name)
        self.row_wise = False
        return self.summarising(node, lambda: self.apply(operator.attrgetter(name), node.value))

    def arguments(self, positional: list[ast.expr], named: list[ast.keyword]) -> Step:
        if any(item.arg is None for item in named):
            raise self.refuse("write the arguments out; ** cannot be used to pass them.")
        steps = [self.compile(node) for node in positional]
        keywords = {item.arg: self.compile(item.value) for item in named}
        return lambda context: (
            [step(context) for step in steps],
            {name: step(context) for name, step in keywords.items()},
        )

    def compile_call(self, node: ast.Call) -> Step:
        name = getattr(node.func, "id", None) or getattr(node.func, "attr", "")
        if is_shift(node):
            return self.shift(node)
        if name in _ABOUT_MISSING:
            raise self.refuse(
                "rows with a missing value are left out before terms are computed, so "
                f"{name} cannot be used. Add it to the data as a column."
            )
        if name in _ABOUT_ORDER:
            raise self.refuse(
                f"{name} goes by the order of the rows, so it cannot be used. Write lag(x), "
                "lead(x) or diff(x), which go by time, or add it to the data as a column."
            )
        if _called(node) in (*_ROLES, *_EVENTS):
            raise self.refuse(f"{name}(...) must be the outermost call of its term.")
        if name not in _LINEAR:
            self.shape = max(self.shape, STEPPED if name in _STEPS else SMOOTH)
        return self.summarising(node, lambda: self.call(node))

    def call(self, node: ast.Call) -> Step:
        self.sites.append(getattr(node.func, "id", ""))
        site, name, find = len(self.sites), "", None
        if isinstance(node.func, ast.Name):
            name = self.masks.name(node.func.id)
            self.calls[name] = None
            self.row_wise &= name in ROW_WISE or name in LEARNING
        else:
            find = self.compile(node.func)
        arguments, table = self.arguments(node.args, node.keywords), None
        if getattr(node.func, "attr", "") == "map" and isinstance(
            next(iter(node.args), 0), ast.Name
        ):
            self.lookups[table := self.dotted(node.args[0]) or ""] += 1

        def run(context: Context) -> Any:
            own: Any = find(context) if find else context.supplied(name)
            positional, named = arguments(context)
            if table and type(context.scope.get(table)) in (dict, pd.Series):
                keys = plain_levels(own.__self__.dropna().unique())
                context.facts(site).distinct(f"{KEYS}{table} {site}", keys)
                if absent := set(keys).difference(map(plain_level, positional[0].keys())):
                    raise ValueError(f"{table} has no entry for {listing(sorted(absent, key=str))}")
            if own is None and name in LEARNING:
                learning = LEARNING[name]
            elif getattr(own, "__is_stateful_transform__", False) is True:
                learning = stateful(own)
            else:
                function = own or ROW_WISE.get(name) or OTHER[name]
                is_ufunc = isinstance(function, np.ufunc) and "d->d" in "".join(function.types)
                return function(*(map(_number, positional) if is_ufunc else positional), **named)
            return learning(context.facts(site), *positional, **named)

        return run

    def summarising(self, node: ast.expr, build: Callable[[], Step]) -> Step:
        """Remember a single value computed from the rows, such as ``x.mean()``, as a fact."""
        reads, step = self.reads, build()
        if self.reads == reads:
            return step
        self.sites.append("")
        site = len(self.sites)

        def run(context: Context) -> Any:
            if (key := f"{site}.1") in context.known:
                return context.known[key]
            value = step(context)
            if context.mode in (LEARN, SHARE) and pd.api.types.is_scalar(value):
                what = self.masks.reveal(ast.unparse(node))
                return context.facts(site).whole(what, lambda: value)
            return value

        return run


@lru_cache(maxsize=4096)
def compile_expression(
    source: str, columns: tuple[str, ...], as_written: bool = True
) -> Expression:
    """An expression whose columns are already known, as those of a saved model are."""
    found = parse_expression(source, columns)
    return found if as_written else replace(found, label=found.key)


def by_order(source: str) -> list[str]:
    """``lag(x, [1, 2])`` as ``lag(x, 1)`` and ``lag(x, 2)``; nothing if it lists no orders."""
    masks = Masks()
    try:
        trees = each_order(masks.parse(source)) if re.search(r"\[|range|,\s*\(", source) else []
    except (SyntaxError, ValueError):  # for the compiler to explain
        return []
    return [masks.reveal(ast.unparse(tree)) for tree in trees]


def parse_expression(source: str, names: Collection[str]) -> Expression:
    return _Compiler(source, names).expression()

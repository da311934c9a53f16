"""Numbers as text, by significant digits, so that a non-zero value never prints as zero."""

import math


def number(value: float, digits: int = 4, error: float = math.nan) -> str:
    """At least `digits` significant digits, and enough to show two of the standard `error`."""
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else str(value)
    if value == 0:
        return "0"
    exponent = int(f"{value:.{digits - 1}e}".partition("e")[2])
    if 0 < error < math.inf:
        digits = min(max(digits, exponent - math.floor(math.log10(error)) + 2), 15)
    if not -5 < exponent < 7:
        return f"{value:.{digits - 1}e}"
    return f"{value:.{max(digits - 1 - exponent, 0)}f}"


def fixed(value: float, decimals: int = 2) -> str:
    """For values read on an absolute scale, such as t and AIC."""
    return (
        f"{value:.{decimals}f}"
        if 10.0**-decimals <= abs(value) < 1e9
        else number(value, 2 if abs(value) < 1 else 4)
    )


def share(value: float) -> str:
    """For R², which must not round up to a perfect 1."""
    return number(value, error=10 * (1 - value)) if value > 0.999 else fixed(value, 4)


def probability(value: float) -> str:
    if value < 1e-300:
        return "<1e-300"
    return f"{value:.1e}" if value < 1e-4 else fixed(value, 4)


def count(value: float) -> str:
    """Degrees of freedom and other counts, which are not always whole."""
    return f"{int(value):,}" if float(value).is_integer() else fixed(value)


def percent(share: float) -> str:
    return f"{100 * share:.10g}%"

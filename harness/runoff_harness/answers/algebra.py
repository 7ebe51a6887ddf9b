"""The program of the worker process that does algebra, and the only importer of math-verify.

It reads one JSON request a line, and answers each with one line. A model's text reaches only
math-verify's LaTeX grammar: its reader of plain expressions, which calls `eval`, is not used.
"""

import faulthandler
import gc
import hashlib
import json
import logging
import re
import signal
import sys
import zlib
from contextlib import suppress
from decimal import Context
from fractions import Fraction
from functools import lru_cache
from typing import Any, Final

import sympy
from math_verify import LatexExtractionConfig, LatexNormalizationConfig, parse, verify
from sympy.parsing import sympy_parser

from runoff_harness.answers.numerals import is_writable, spelled

_WORKING_DIGITS: Final = 60
_KEY_DIGITS: Final = 30
# Formulas are compared with their variables at both signs, and both below and well above 1.
_SCALES: Final = ((8, 8), (1, -1), (-8, 8), (-1, -1), (800, -800), (-800, 800))
# The grammar takes 2(7) and (2)(1/3) for mixed numbers, and adds their parts.
_BRACKETED_FACTOR: Final = re.compile(
    r"(\)|(?<![_^\d.])\d++) ?(?=\((?:[\d ()+*/-]|\\frac|\\cdot|[{}])+\))"
)
# It takes \pi(5)^2 for a function of 5.
_FACTOR_OF_PI: Final = re.compile(r"\\pi ?(?=\((?:[^a-zA-Z]|\\(?:frac|cdot|times|sqrt|pi))*?\))")
# Units are gone by now. math-verify's own list of them would turn 2a+3c into 2a+3.
_LATEX: Final = LatexExtractionConfig(
    try_extract_without_anchor=True,
    normalization_config=LatexNormalizationConfig(
        basic_latex=True, units=False, malformed_operators=True, nits=True, boxed="none"
    ),
)


def fingerprint(latex: str) -> str | None:
    """Text that equal expressions share, or None if this is no mathematics that can be read."""
    expression = _parsed(latex)
    return None if expression is None else _fingerprint(expression)


def accepts(reference: str, answer: str) -> bool:
    """Whether math-verify takes the answer for the reference."""
    expected, given = _parsed(reference), _parsed(answer)
    if expected is None or given is None:
        return False
    return bool(verify(expected, given, allow_set_relation_comp=True, timeout_seconds=None))


@lru_cache(maxsize=4096)
def _parsed(latex: str) -> Any:
    latex = _BRACKETED_FACTOR.sub(r"\1\\cdot ", latex)
    latex = _FACTOR_OF_PI.sub(r"\\pi\\cdot ", latex)
    found = parse(f"${latex}$", [_LATEX], "no_fallback", "first_match", parsing_timeout=None)
    return found[0] if found else None


def _fingerprint(thing: Any) -> str:
    if isinstance(thing, sympy.MatrixBase):
        if 1 in thing.shape:
            return f"({_each(thing)})"
        return f"matrix{thing.shape}({_each(thing)})"
    if isinstance(thing, sympy.Tuple):
        return f"({_each(thing)})"
    if isinstance(thing, sympy.Interval):
        # The grammar reads the pair (1, 2) as an open interval, so the two share a form.
        opening = "(" if thing.left_open else "["
        closing = ")" if thing.right_open else "]"
        return opening + _each([thing.start, thing.end]) + closing
    if _is_range(thing):
        with suppress(NotImplementedError):
            return _fingerprint(thing.as_set())
    if isinstance(thing, sympy.FiniteSet | sympy.Union | sympy.And):
        members = sorted({_fingerprint(member) for member in _solutions(thing.args)})
        if len(members) == 1:
            return members[0]
        return f"{type(thing).__name__}{{{','.join(members)}}}"
    if isinstance(thing, sympy.core.relational.Relational):
        return _relation(thing)
    if isinstance(thing, sympy.Expr):
        return _values(thing)
    return f"other({thing})"


def _is_range(thing: Any) -> bool:
    """Whether it is an inequality in one variable, or a chain of them."""
    parts = thing.args if isinstance(thing, sympy.And) else [thing]
    if not all(getattr(part, "rel_op", "") in ("<", "<=", ">", ">=") for part in parts):
        return False
    return len(thing.free_symbols) == 1 and all(p.lhs.is_Symbol or p.rhs.is_Symbol for p in parts)


def _solutions(members: Any) -> Any:
    """The values of `x = 1, x = 2`, and any other members as they are."""
    if not all(isinstance(member, sympy.Eq) and member.lhs.is_Symbol for member in members):
        return members
    if len({member.lhs for member in members}) > 1:
        return members
    return [member.rhs for member in members]


def _each(things: Any) -> str:
    return ",".join(_fingerprint(thing) for thing in things)


def _relation(relation: Any) -> str:
    if relation.rel_op in (">", ">="):
        relation = relation.reversed
    if relation.rel_op == "==" and not relation.free_symbols:  # A calculation, and its result.
        return _fingerprint(relation.rhs)
    if relation.rel_op == "==" and relation.lhs.is_Symbol and not relation.rhs.free_symbols:
        return f"relation({relation.lhs}={_fingerprint(relation.rhs)})"
    difference = _values(relation.lhs - relation.rhs)
    if relation.rel_op in ("==", "!="):
        difference = min(difference, _values(relation.rhs - relation.lhs))
    return f"relation({difference}{relation.rel_op}0)"


def _values(expression: Any) -> str:
    """A constant's value, or a formula's values at a few points that its variables' names fix."""
    exact = {number: sympy.Rational(str(number)) for number in expression.atoms(sympy.Float)}
    imaginary = {symbol: sympy.I for symbol in expression.free_symbols if symbol.name == "i"}
    expression = expression.xreplace(exact | imaginary).doit()
    if isinstance(expression, sympy.MatrixBase):
        return _fingerprint(expression)
    symbols = sorted(expression.free_symbols, key=str)
    if not symbols:
        return _constant(expression, {})
    values = []
    for point, scales in enumerate(_SCALES):
        sample = {s: scales[place % 2] * _size(s.name, point) for place, s in enumerate(symbols)}
        values.append(_constant(expression, sample))
    if len(set(values)) == 1:
        return values[0]
    return f"formula({_digest(';'.join(values))})"


def _digest(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=16).hexdigest()


def _size(name: str, point: int) -> Any:
    return sympy.Rational(2**30 + zlib.crc32(f"{name} {point}".encode()), 2**33 + 3)


def _constant(expression: Any, sample: dict[Any, Any]) -> str:
    if expression.is_Rational:
        if is_writable(exact := Fraction(expression.p, expression.q)):
            return spelled(exact)
        return f"huge({_digest(f'{expression.p:x}/{expression.q:x}')})"
    if expression in (sympy.zoo, sympy.nan):
        raise ValueError("It has no value.")
    if expression.is_infinite:
        return str(expression)
    real, imaginary = expression.evalf(_WORKING_DIGITS, subs=sample or None).as_real_imag()
    if not (real.is_Number and imaginary.is_Number):
        return f"other({expression})"
    if _real(imaginary) == "0":
        return _real(real)
    return f"complex({_real(real)};{_real(imaginary)})"


def _real(value: Any) -> str:
    if value.is_zero or (value.is_Float and not value.is_comparable):  # All its digits cancelled.
        return "0"
    if 1e-300 < abs(value) < 1e300:
        return _approximate(Fraction(str(value)))
    return f"~{value.evalf(_WORKING_DIGITS // 2)}"


def _approximate(value: Fraction) -> str:
    """The key of a value that is known to over 50 digits, which may be a simple fraction's."""
    simple = value.limit_denominator(10**9)
    if abs(value) < 10**30 and abs(simple - value) * 10**50 < abs(value):
        return spelled(simple)
    digits = Context(prec=_KEY_DIGITS)
    return f"~{digits.normalize(digits.divide(value.numerator, value.denominator)):e}"


def _evaluate_no_code() -> None:
    """SymPy runs any text that it is handed as Python, so let it have only a numeral or a name."""
    parse_expr = sympy_parser.parse_expr

    def guarded(text: str, *arguments: Any, **keywords: Any) -> Any:
        if not re.fullmatch(r"[-+]?[\d.]+(?:[eE][-+]?\d+)?|\d+/\d+|[a-zA-Z]+", text):
            raise ValueError("Only a numeral or a name may be evaluated.")
        return parse_expr(text, *arguments, **keywords)

    sympy_parser.parse_expr = guarded


def _end_after(seconds: float) -> None:
    """End this process, even inside a C loop or after its parent has gone. Zero calls that off.

    Processor time is counted where it can be, so that a busy machine changes no key.
    """
    if sys.platform != "win32":
        signal.setitimer(signal.ITIMER_PROF, seconds)
    elif seconds:
        faulthandler.dump_traceback_later(seconds, exit=True)
    else:
        faulthandler.cancel_dump_traceback_later()


def main() -> None:
    logging.disable()
    _evaluate_no_code()
    gc.set_threshold(100_000)  # The grammar's tables are many small objects that stay.
    limit_s = float(sys.argv[1])
    functions: dict[str, Any] = {"fingerprint": fingerprint, "accepts": accepts}
    fingerprint(r"\sqrt{2}")  # The first parse builds tables, which is no answer's time.
    print("true", flush=True)
    for line in sys.stdin:
        name, arguments = json.loads(line)
        _end_after(limit_s)
        try:
            result = functions[name](*arguments)
        except Exception:
            result = None
        _end_after(0)
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()

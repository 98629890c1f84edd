"""Literals and constant expressions, on 64-bit integers and doubles.

The rules are those of the manual's "Constant Expressions", and of `ptxas` 13.0 where the two differ.
"""

from __future__ import annotations

import math
import operator
import re
import struct
from collections.abc import Callable
from typing import NamedTuple

from cuore.ptx.ir import Float, Integer
from cuore.ptx.lexer import Tokens

_LEVELS = ["||", "&&", "|", "^", "&", "== !=", "< > <= >=", "<< >>", "+ -", "* / %"]
_PRECEDENCE = {symbol: level for level, symbols in enumerate(_LEVELS, 1) for symbol in symbols.split()}

_COMPARISONS: dict[str, Callable[[float, float], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
    "<=": operator.le,
    ">=": operator.ge,
}
_ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul}
_BITWISE = {"&": operator.and_, "|": operator.or_, "^": operator.xor}
_INTEGER = re.compile(r"(?:0[xX]([0-9a-fA-F]+)|0[bB]([01]+)|(0[0-7]*)|([1-9][0-9]{0,63}))(U?)")
_EXACT_FLOAT = re.compile(r"0[fF][0-9a-fA-F]{8}|0[dD][0-9a-fA-F]{16}")
_DECIMAL_FLOAT = re.compile(r"(?:[0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))(?:[eE][-+]?[0-9]+)?")


class _Whole(NamedTuple):
    value: int
    unsigned: bool


_Number = _Whole | Float


def constant(tokens: Tokens) -> Integer | Float:
    """Reads an expression. An integer comes back as its signed 64-bit value."""
    number = _conditional(tokens)
    return number if isinstance(number, Float) else Integer(_whole(number.value).value)


def integer(tokens: Tokens) -> int:
    number = constant(tokens)
    if isinstance(number, Float):
        raise tokens.error("expected an integer, found a floating-point number")
    return number.value


def count(tokens: Tokens) -> int:
    """Reads one integer literal."""
    token = tokens.items[tokens.position]
    if token.isdecimal() and token.isascii() and token[0] != "0" and len(token) < 10:  # as in every `.loc`
        tokens.position += 1
        return int(token)
    number = _literal(tokens)
    if isinstance(number, Float):
        raise tokens.error("expected an integer, found a floating-point number")
    return number.value


def float_bits(number: Float, width: int) -> int:
    """A literal's bits in `width` bits. Only a double is converted, to a float; all else keeps its bits."""
    if (number.width, width) != (64, 32):
        return number.bits
    try:
        return int.from_bytes(struct.pack("<f", _real(number)), "little")
    except OverflowError:
        return number.bits >> 63 << 31 | 0x7F800000


def _whole(value: int, unsigned: bool = False) -> _Whole:
    value %= 1 << 64
    return _Whole(value if unsigned else value - (value >> 63 << 64), unsigned)


def _double(value: float) -> Float:
    return Float(int.from_bytes(struct.pack("<d", value), "little"), 64)


def _real(number: _Number) -> float:
    if isinstance(number, _Whole):
        return float(number.value)
    return float(struct.unpack("<d", number.bits.to_bytes(8, "little"))[0])


def _literal(tokens: Tokens) -> _Number:
    token = tokens.peek()
    number: _Number
    if match := _INTEGER.fullmatch(token):
        hexadecimal, binary, octal, decimal, suffix = match.groups()
        base = 16 if hexadecimal else 2 if binary else 8 if octal else 10
        value = int(hexadecimal or binary or octal or decimal, base)
        number = _whole(value, bool(suffix or value >> 63 & 1))
    elif _EXACT_FLOAT.fullmatch(token):
        digits = token[2:]
        number = Float(int(digits, 16), 4 * len(digits))
    elif _DECIMAL_FLOAT.fullmatch(token):
        number = _double(float(token))
    elif token == "WARP_SZ":
        number = _Whole(32, False)
    else:
        raise tokens.expected("a number")
    tokens.position += 1
    return number


def _conditional(tokens: Tokens) -> _Number:
    condition = _binary(tokens, 1)
    if not tokens.accept("?"):
        return condition
    with tokens.nested():
        if_true = _conditional(tokens)
        tokens.expect(":")
        if_false = _conditional(tokens)
    return if_true if _real(condition) else if_false


def _binary(tokens: Tokens, least: int) -> _Number:
    left = _unary(tokens)
    while (level := _PRECEDENCE.get(tokens.peek(), 0)) >= least:
        symbol = tokens.take()
        with tokens.nested():
            right = _binary(tokens, level + 1)
        if isinstance(left, _Whole) and isinstance(right, _Whole):
            left = _on_integers(tokens, symbol, left, right)
        else:
            left = _on_reals(tokens, symbol, _real(left), _real(right))
    return left


def _unary(tokens: Tokens) -> _Number:
    if tokens.peek() not in ("(", "+", "-", "!", "~"):
        return _literal(tokens)
    symbol = tokens.take()
    with tokens.nested():
        if symbol == "(":
            if tokens.peek() not in (".s64", ".u64"):
                inner = _conditional(tokens)
                tokens.expect(")")
                return inner
            symbol = tokens.take()
            tokens.expect(")")
        is_parenthesized, number = tokens.peek() == "(", _unary(tokens)
    if symbol == "+":
        return number
    if isinstance(number, Float):
        if symbol != "-":
            raise tokens.error(f"'{symbol}' needs an integer")
        # ptxas has no `-0f...`. In parentheses, the literal's bits are taken for a double's.
        width = 64 if is_parenthesized else number.width
        return Float(number.bits ^ 1 << (width - 1), width)
    if symbol == "-":
        return _whole(-number.value, number.unsigned)
    if symbol == "!":
        return _whole(not number.value)
    return _whole(~number.value if symbol == "~" else number.value, symbol != ".s64")


def _on_integers(tokens: Tokens, symbol: str, left: _Whole, right: _Whole) -> _Whole:
    if symbol in ("<<", ">>"):
        places = right.value % 64
        return _whole(left.value << places if symbol == "<<" else left.value >> places, left.unsigned)
    unsigned = left.unsigned or right.unsigned or symbol == "%"
    a, b = _whole(left.value, unsigned).value, _whole(right.value, unsigned).value
    if symbol in _COMPARISONS:
        return _whole(_COMPARISONS[symbol](a, b))
    if symbol in ("&&", "||"):
        return _whole(bool(a and b if symbol == "&&" else a or b))
    if symbol in ("/", "%"):
        if b == 0:
            raise tokens.error("division by zero in a constant")
        sign = -1 if (a < 0) != (b < 0) else 1
        return _whole(a % b if symbol == "%" else sign * (abs(a) // abs(b)), unsigned)
    return _whole((_ARITHMETIC | _BITWISE)[symbol](a, b), unsigned)


def _on_reals(tokens: Tokens, symbol: str, a: float, b: float) -> _Number:
    if symbol in _COMPARISONS:
        return _whole(_COMPARISONS[symbol](a, b))
    if symbol in _ARITHMETIC:
        return _double(_ARITHMETIC[symbol](a, b))
    if symbol == "/":
        return _double(a / b if b else a * math.copysign(math.inf, b))
    raise tokens.error(f"'{symbol}' needs integers")

"""Turns a function's vector instructions into calls, for code that is to be quick to compile.

LLVM's fast instruction selector knows neither wide vectors nor most intrinsics, and its other selector takes
many times as long. So each distinct form of such an instruction is compiled once, as a *subroutine* that
takes its vectors from memory and leaves its result there. The function keeps only scalar code and calls.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

_VECTOR = r"<\d+ x \w+>"
_TYPE = rf"{_VECTOR}|\bi\d+|\b(?:half|bfloat|float|double|ptr|void)\b"
_NAME = re.compile(r"%\w+")
_LABEL = re.compile(r"\n(?=\w+:\n)")
# A constant vector is data, unless it is the order of a shuffle.
_OPERAND = re.compile(r"(%\w+|splat \([^)]*\)|<[a-z][^>]*>)")
_OPERAND_OF_SHUFFLE = re.compile(r"(%\w+)")
_OPERAND_OF_CALL = re.compile(r"(%\w+|splat \([^)]*\)|<[a-z][^>]*>|(?<= )-?\d+(?=[,)]))")
# The builder's phis join the arms of a choice, so the memory of either value lasts as long as the phi does.
_PHI = re.compile(rf"phi ({_VECTOR}) \[(.*), (%\w+)\], \[(.*), (%\w+)\]")
_HAS_EFFECT = re.compile(r"call (?!.* @llvm\.)|load (volatile|atomic)|atomicrmw|cmpxchg|alloca")


class _Subroutine(NamedTuple):
    """`operands` and `result` are the instruction's types. A vector is passed by its address."""

    operands: tuple[str, ...]
    result: str
    parameters: str
    body: str


def with_subroutines(text: str, functions: str) -> str:
    """Rewrites each function whose name matches `functions`. Its signature must have no vector."""
    subroutines: dict[_Subroutine, str] = {}
    constants: dict[str, str] = {}
    parts: list[str] = []
    position, attributes = 0, ""
    for head in re.finditer(rf"^define [^@]*@(?:{functions})\(.*?( nounwind.*\n)", text, re.MULTILINE):
        end, attributes = text.index("\n}", head.end()), head[1]
        parts += text[position : head.end()], _Writer(subroutines, constants).write(text[head.end() : end])
        position = end
    parts.append(text[position:])
    for each, name in subroutines.items():
        result = "void" if "<" in each.result else each.result
        parts.append(f"\ndefine internal {result} {name}({each.parameters}){attributes}{each.body}\n}}")
    parts += (f"\n{name} = private constant {value}, align 64" for value, name in constants.items())
    return "".join(parts)


def _without_dead_code(body: str, uses: Counter[str]) -> str:
    """LLVM would drop it, but not once it is a call. `uses` counts a name's definition too."""
    kept = []
    for line in reversed(body.split("\n")):
        name, _, instruction = line.partition(" = ")
        if instruction and uses[name] == 1 and not _HAS_EFFECT.match(instruction):
            uses.subtract(_NAME.findall(instruction))
        else:
            kept.append(line)
    return "\n".join(reversed(kept))


class _Writer:
    """A vector's name becomes that of its memory. Those that only one block uses share a few places."""

    def __init__(self, subroutines: dict[_Subroutine, str], constants: dict[str, str]) -> None:
        self._subroutines, self._constants = subroutines, constants
        self._allocas: list[str] = []
        self._free: defaultdict[str, list[str]] = defaultdict(list)
        self._shared: dict[str, str] = {}

    def write(self, body: str) -> str:
        uses, lines = Counter(_NAME.findall(body)), []
        for block in _LABEL.split(_without_dead_code(body, uses)):
            if "<" in block or "@llvm." in block:
                left = Counter(_NAME.findall(block))
                lines += [
                    self._rewritten(line, uses, left) if "<" in line or "@llvm." in line else line
                    for line in block.split("\n")
                ]
            else:
                lines.append(block)
        return "\n".join([*self._allocas, *lines])

    def _rewritten(self, line: str, uses: Counter[str], left: Counter[str]) -> str:
        """`left` counts the mentions in this block, less the uses that have been passed."""
        name, _, instruction = line.rpartition(" = ")
        if instruction.startswith("alloca"):
            return line
        if phi := _PHI.match(instruction):
            a, b = (self._address(phi[1], phi[index]) for index in (2, 4))
            return f"{name} = phi ptr [{a}, {phi[3]}], [{b}, {phi[5]}]"
        pattern = _OPERAND_OF_SHUFFLE if instruction.startswith("shuffle") else _OPERAND
        parts = (_OPERAND_OF_CALL if " @outlined" in instruction else pattern).split(instruction)
        subroutine, arguments = _subroutine(tuple(parts[::2])), []
        for kind, operand in zip(subroutine.operands, parts[1::2], strict=True):
            if place := self._shared.get(operand):
                left[operand] -= 1
                if left[operand] == 1:
                    self._free[kind].append(place)
                arguments.append(f"ptr {place}")
            elif "<" in kind:
                arguments.append(f"ptr {self._address(kind, operand)}")
            else:
                arguments.append(f"{kind} {operand}")
        if not (callee := self._subroutines.get(subroutine)):
            callee = self._subroutines[subroutine] = f"@subroutine{len(self._subroutines)}"
        head = f"{name} = call {subroutine.result}" if name else "call void"
        if "<" in subroutine.result:
            head = "call void"
            arguments.append(f"ptr {self._place(subroutine.result, name, left[name] == uses[name])}")
        return f"{head} {callee}({', '.join(arguments)})"

    def _place(self, kind: str, name: str, is_local: bool) -> str:
        if is_local:
            self._shared[name] = self._free[kind].pop() if self._free[kind] else name
            if self._shared[name] != name:
                return self._shared[name]
        self._allocas.append(f"{name} = alloca {kind}, align 64")
        return name

    def _address(self, kind: str, operand: str) -> str:
        if operand[0] == "%":
            return operand
        return self._constants.setdefault(f"{kind} {operand}", f"@constant{len(self._constants)}")


@lru_cache(maxsize=4096)
def _subroutine(pieces: tuple[str, ...]) -> _Subroutine:
    """`pieces` is the instruction's text around its operands."""
    operands: list[str] = []
    for before, after in pairwise(pieces):
        if before == ", ":  # The second operand of `add` and the like has no type of its own.
            operands.append(operands[-1])
        else:
            operands.append("ptr" if after.startswith("(") else re.findall(_TYPE, before)[-1])
    instruction = "".join(f"{piece}%a{index}" for index, piece in enumerate(pieces[:-1])) + pieces[-1]
    result, parameters, lines = _result(instruction), [], []
    for index, kind in enumerate(operands):
        parameters.append(f"ptr %p{index}" if "<" in kind else f"{kind} %a{index}")
        lines += [f"%a{index} = load {kind}, ptr %p{index}, align 64"] * ("<" in kind)
    if result == "void":
        lines += [instruction, "ret void"]
    elif "<" in result:
        parameters.append("ptr %place")
        lines += [f"%result = {instruction}", f"store {result} %result, ptr %place, align 64", "ret void"]
    else:
        lines += [f"%result = {instruction}", f"ret {result} %result"]
    return _Subroutine(tuple(operands), result, ", ".join(parameters), "\n".join(lines))


def _result(instruction: str) -> str:
    """The type of an instruction's value."""
    types: list[str] = re.findall(_TYPE, instruction)
    lanes, element = re.findall(r"<(\d+) x (\w+)>|$", instruction)[0]
    match instruction.partition(" ")[0]:
        case "store":
            return "void"
        case "icmp" | "fcmp":
            return f"<{lanes} x i1>"
        case "getelementptr":
            return f"<{lanes} x ptr>"
        case "select":
            return types[1]
        case "extractelement":
            return str(element)
        case "shufflevector":
            return "<{} x {}>".format(re.findall(r"<(\d+) x ", instruction)[-1], element)
    return types[-1] if " to " in instruction else types[0]

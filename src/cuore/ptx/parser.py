"""Reads a PTX module: its directives, functions and the statements of their bodies."""

from __future__ import annotations

import re

from cuore.ptx.constants import count
from cuore.ptx.declarations import (
    DECLARATION_STARTS,
    SPACES,
    Specifiers,
    read_attributes,
    read_specifiers,
    read_variable,
    size_of,
)
from cuore.ptx.ir import (
    Function,
    Group,
    Instruction,
    Label,
    Module,
    Prototype,
    Register,
    SourceLine,
    Symbol,
    Variable,
)
from cuore.ptx.lexer import END, Tokens, is_name
from cuore.ptx.operands import InstructionReader
from cuore.ptx.scopes import Scopes

_LINKAGES = (".visible", ".extern", ".weak", ".common")
_LANDMARKS = frozenset({"{", "}", ":", ".file"})


def parse(text: str) -> Module:
    """Raises `PTXError`, with the line, for text that is malformed or uses a name it does not declare.

    Opcodes and modifiers are not checked: that is for whoever runs them.
    """
    return _ModuleReader(Tokens(text)).read()


class _ModuleReader:
    def __init__(self, tokens: Tokens) -> None:
        self.tokens = tokens
        self.module = self._header()
        self.labels: dict[int, list[int]] = {}
        self.files: dict[int, str] = {}
        self._references: dict[str, int] = {}
        self._look_ahead()

    def read(self) -> Module:
        while self.tokens.peek() != END:
            self._statement()
        for name, line in self._references.items():
            if not self.has(name):
                raise self.tokens.error(f"{name} is not declared", line)
        return self.module

    def has(self, name: str) -> bool:
        return name in self.module.variables or name in self.module.functions

    def refer(self, name: str) -> Symbol:
        """A name of the module, which may be declared further down."""
        self._references.setdefault(name, self.tokens.line)
        return Symbol(name)

    def skip_annotation(self) -> bool:
        """Passes over a directive that says nothing about what the code does, if one comes next."""
        tokens = self.tokens
        if tokens.accept(".pragma"):
            for _ in tokens.until(";"):
                tokens.string()
        elif tokens.accept(".section"):
            tokens.skip_past("}")
        elif tokens.peek() == ".file":
            self._file()
        elif tokens.accept(".target"):
            self.module.target = self._names()
        else:
            return tokens.accept(";")
        return True

    def _header(self) -> Module:
        tokens = self.tokens
        tokens.expect(".version")
        version = re.fullmatch(r"([0-9]{1,4})\.([0-9]{1,4})", tokens.peek())
        if not version:
            raise tokens.expected("a version such as 8.0")
        tokens.take()
        tokens.expect(".target")
        return Module((int(version[1]), int(version[2])), self._names())

    def _names(self) -> tuple[str, ...]:
        names = [self.tokens.name()]
        while self.tokens.accept(","):
            names.append(self.tokens.name())
        return tuple(names)

    def _look_ahead(self) -> None:
        """Finds what is used before it is declared: source files, and the labels after each opening brace."""
        tokens, items, start = self.tokens, self.tokens.items, self.tokens.position
        braces: list[int] = []
        for position in [index for index, token in enumerate(items) if token in _LANDMARKS]:
            token = items[position]
            if token == "{":
                braces.append(position)
            elif token == "}":
                del braces[-1:]
            elif token == ".file":
                tokens.position = position
                self._file()
            elif braces and is_name(items[position - 1]) and items[position - 1] != "WARP_SZ":
                self.labels.setdefault(braces[-1], []).append(position - 1)
        tokens.position = start

    def _file(self) -> None:
        tokens = self.tokens
        tokens.expect(".file")
        index = count(tokens)
        self.files[index] = tokens.string()
        if tokens.peek()[0] == '"':  # LLVM may give the directory and the name apart
            self.files[index] += "/" + tokens.string()
        while tokens.accept(","):
            count(tokens)

    def _statement(self) -> None:
        tokens = self.tokens
        if self.skip_annotation():
            return
        if tokens.accept(".address_size"):
            if count(tokens) != 64:
                raise tokens.error("the address size must be 64")
        else:
            self.declaration()

    def declaration(self) -> None:
        """Reads a function, an alias or variables of the module."""
        tokens = self.tokens
        linkage = tokens.take()[1:] if tokens.peek() in _LINKAGES else None
        if tokens.peek() in (".entry", ".func"):
            with tokens.nested():
                self._add_function(_FunctionReader(self, linkage).read())
        elif tokens.peek() in DECLARATION_STARTS:
            self._variables(linkage)
        elif tokens.accept(".alias"):
            alias = self.refer(tokens.name())
            tokens.expect(",")
            self.module.aliases[alias.name] = self.refer(tokens.name()).name
            tokens.expect(";")
        else:
            raise tokens.expected("a function, a variable or a directive")

    def _variables(self, linkage: str | None) -> None:
        tokens = self.tokens
        specifiers = read_specifiers(tokens)
        for _ in tokens.until(";"):
            for name in _numbered(tokens, tokens.name()):
                self._add_variable(read_variable(tokens, specifiers, name, self.refer, linkage))

    def _add_variable(self, variable: Variable) -> None:
        earlier = self.module.variables.get(variable.name)
        if earlier and variable.linkage == "extern":
            return
        if variable.name in self.module.functions or (earlier and earlier.linkage != "extern"):
            raise self.tokens.error(f"{variable.name} is defined twice", variable.line)
        self.module.variables[variable.name] = variable

    def _add_function(self, function: Function) -> None:
        earlier = self.module.functions.get(function.name)
        if earlier and function.body is None:
            return
        if function.name in self.module.variables or (earlier and earlier.body is not None):
            raise self.tokens.error(f"{function.name} is defined twice", function.line)
        self.module.functions[function.name] = function


def _numbered(tokens: Tokens, name: str) -> list[str]:
    """The variables that `name` or `name<N>` declares."""
    if not tokens.accept("<"):
        return [name]
    total = count(tokens)
    tokens.expect(">")
    if total > 1 << 16:
        raise tokens.error(f"{name}<{total}> declares too many variables")
    return [f"{name}{index}" for index in range(total)]


class _FunctionReader:
    def __init__(self, outer: _ModuleReader, linkage: str | None) -> None:
        self.outer, self.tokens = outer, outer.tokens
        line = self.tokens.line
        self.function = Function("", self.tokens.take() == ".entry", linkage=linkage, line=line)
        self.scopes = Scopes(self.tokens, self.function, outer.has, outer.refer)
        self.body: list[Instruction | Label] = []
        self.instructions = InstructionReader(self.tokens, self.scopes, self._variable, self.body.append)
        self.source: SourceLine | None = None
        self.locations: dict[tuple[int, int, int], SourceLine] = {}

    def read(self) -> Function:
        tokens, function = self.tokens, self.function
        if tokens.accept(".attribute"):
            read_attributes(tokens)
        if not function.is_kernel:
            function.results = self._parameters(declare=True)
        function.name = tokens.name()
        function.parameters = self._parameters(declare=True)
        while not tokens.accept(";"):
            if tokens.peek() == "{":
                self._block()
                function.body = self.body
                break
            if not self.outer.skip_annotation():
                name, numbers = self._directive()
                function.directives[name] = numbers
        return function

    def _variable(self, name: str) -> Variable | None:
        function = self.function
        found = function.variables.get(name) or self.outer.module.variables.get(name)
        return found or next((p for p in function.parameters + function.results if p.name == name), None)

    def _directive(self) -> tuple[str, tuple[int, ...]]:
        tokens = self.tokens
        if tokens.peek()[0] != "." or tokens.peek() in (*SPACES, *_LINKAGES, ".entry", ".func"):
            raise tokens.expected("'{' or ';'")
        name = tokens.take()[1:]
        numbers = [count(tokens)] if tokens.peek()[0].isdigit() or tokens.peek() == "WARP_SZ" else []
        while numbers and tokens.accept(","):
            numbers.append(count(tokens))
        return name, tuple(numbers)

    def _parameters(self, *, declare: bool) -> tuple[Variable, ...]:
        tokens = self.tokens
        if not tokens.accept("("):
            return ()
        parameters: list[Variable] = []
        for _ in tokens.until(")"):
            specifiers = read_specifiers(tokens)
            if specifiers.space not in ("param", "reg"):
                raise tokens.error("a parameter must be .param or .reg")
            name = tokens.name()
            if specifiers.space == "reg":
                size = size_of(specifiers.type)
                names = self._bind(name, specifiers) if declare else [name] * specifiers.elements
                parameters += [
                    Variable(n, "reg", specifiers.type, size, size, line=tokens.line) for n in names
                ]
            else:
                name = self.scopes.declare_symbol(name) if declare and name != "_" else name
                parameters.append(read_variable(tokens, specifiers, name, self.scopes.symbol))
        return tuple(parameters)

    def _bind(self, name: str, specifiers: Specifiers) -> list[str]:
        """Declares a `.reg` parameter, and returns the register of each element."""
        self.scopes.declare_register(name, specifiers)
        bound = self.scopes.resolve(name)
        parts = bound.items if isinstance(bound, Group) else [bound]
        return [part.name for part in parts if isinstance(part, Register)]

    def _block(self) -> None:
        tokens, items, start = self.tokens, self.tokens.items, self.tokens.position
        self.scopes.enter()
        for tokens.position in self.outer.labels.get(start, ()):
            self.scopes.declare_symbol(tokens.peek())
        tokens.position = start + 1
        with tokens.nested():
            while (token := items[tokens.position]) != "}":
                if token[0] in ".;":
                    self._body_directive()
                elif token == "{":
                    self._block()
                elif items[tokens.position + 1] == ":":
                    self._label()
                else:
                    self.instructions.read(self.source)
        tokens.position += 1
        self.scopes.leave()

    def _body_directive(self) -> None:
        tokens = self.tokens
        if tokens.accept(".loc"):
            self._location()
        elif tokens.peek() in DECLARATION_STARTS:
            specifiers = read_specifiers(tokens)
            for _ in tokens.until(";"):
                self._declare(specifiers)
        elif tokens.peek() in (*_LINKAGES, ".func", ".alias"):
            self.outer.declaration()
        elif not self.outer.skip_annotation():
            raise tokens.expected("an instruction or a declaration")

    def _declare(self, specifiers: Specifiers) -> None:
        tokens = self.tokens
        name = tokens.name()
        if specifiers.space != "reg":
            for unique in map(self.scopes.declare_symbol, _numbered(tokens, name)):
                self.function.variables[unique] = read_variable(
                    tokens, specifiers, unique, self.scopes.symbol
                )
        elif tokens.accept("<"):
            self.scopes.declare_range(name, count(tokens), specifiers)
            tokens.expect(">")
        else:
            self.scopes.declare_register(name, specifiers)

    def _label(self) -> None:
        tokens = self.tokens
        name = self.scopes.symbol(tokens.name()).name
        tokens.expect(":")
        if tokens.accept(".branchtargets") or tokens.accept(".calltargets"):
            names = [target for _ in tokens.until(";") for target in _numbered(tokens, tokens.name())]
            self.function.targets[name] = tuple(self.scopes.symbol(target).name for target in names)
        elif tokens.accept(".callprototype"):
            results = self._parameters(declare=False)
            tokens.expect("_")
            self.function.prototypes[name] = Prototype(results, self._parameters(declare=False))
            while not tokens.accept(";"):
                self._directive()
        else:
            self.body.append(Label(name))

    def _location(self) -> None:
        tokens = self.tokens
        place, caller = self._place(), None
        while tokens.accept(","):
            if tokens.accept("inlined_at"):
                call = self._place()
                caller = self.locations.get(call) or self._source_line(call, None)
            else:
                tokens.expect("function_name")
                tokens.take()
                if tokens.accept("+"):
                    count(tokens)
        self.source = self.locations[place] = self._source_line(place, caller)

    def _place(self) -> tuple[int, int, int]:
        return count(self.tokens), count(self.tokens), count(self.tokens)

    def _source_line(self, place: tuple[int, int, int], caller: SourceLine | None) -> SourceLine:
        return SourceLine(self.outer.files.get(place[0], f"file {place[0]}"), place[1], caller)

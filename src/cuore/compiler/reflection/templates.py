"""The declarations of a program's templates, read from its text.

A template that is not instantiated leaves nothing in compiled code. Macros are not expanded, so what is read
here only proposes an instance: the compiler makes it, and a launch checks its arguments against it as usual.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from cuore.compiler.reflection.demangle import outside_brackets, split_list
from cuore.compiler.text import COMMENT_OR_LITERAL

_NOT_CODE = re.compile(rf"{COMMENT_OR_LITERAL}|^[ \t]*+#(?:\\\n|[^\n])*+", re.MULTILINE)
_STATEMENT = re.compile(r"([^;{}]*+)([;{}])")
_NAMESPACE = re.compile(r"\bnamespace\s++([\w:]++)\s*+$")
_TEMPLATE = re.compile(r"\btemplate\s*+(?=<)")
_STRUCT = re.compile(r"\s*+(?:struct|class)\s++(?:\w++\s*+\([^()]*+\)\s*+)?(\w++)\s*+(?::|$)")
_NOT_A_KERNELS_NAME = re.compile(r"__\w+__|requires|decltype|noexcept|")
_QUALIFIERS = re.compile(
    r"\b(?:const|volatile|typename|struct|(?:public|private|protected)\s*+:|__\w+__)(?!\w)"
)
_TYPE_NAME = re.compile(r"\s*+((?:::)?\w++(?:\s*+::\s*+\w++)*+)\s*+")
_NUMBER_TYPE = re.compile(r"(?:unsigned|signed|bool|char|short|int|long|auto)$")
# These are no brackets, and are hidden while brackets are matched.
_OPERATORS = {"<<": "\ue000", "<=": "\ue001", "->": "\ue002"}


class TemplateParameter(NamedTuple):
    name: str
    default: str | None
    is_pack: bool


class TypePattern(NamedTuple):
    """A declared type: `name`, with its template `arguments`, under `depth` pointers or array bounds."""

    name: str
    arguments: tuple[str, ...] = ()
    depth: int = 0
    is_pack: bool = False


@dataclass(slots=True)
class Template:
    """A kernel template, with the types of its `parameters`, or a struct template, with its `fields`."""

    name: str
    template_parameters: tuple[TemplateParameter, ...]
    is_defined: bool
    parameters: tuple[TypePattern, ...] | None = None
    fields: dict[str, TypePattern] = field(default_factory=dict)

    def is_named(self, name: str) -> bool:
        """Leading namespaces may be left out."""
        return f"::{self.name}".endswith(f"::{name.removeprefix('::')}")


def read_templates(texts: Iterable[str]) -> list[Template]:
    """Specialisations are left out. Names are qualified."""
    return [template for text in texts if "template" in text for template in _read(text)]


def read_type(declaration: str) -> TypePattern:
    """Of a parameter or a field, with or without its name. A nested type, `Traits<T>::type`, has no name."""
    text = _QUALIFIERS.sub(" ", declaration)
    if not (name := _TYPE_NAME.match(text)):
        return TypePattern("")
    inner, rest = _bracketed(text[name.end() :], "<")
    rest = rest.partition("=")[0]
    depth = rest.count("*") + ("[" in rest and "(" not in rest)
    plain = "" if rest.lstrip().startswith("::") else "".join(name[1].split())
    return TypePattern(plain, tuple(split_list(inner)), depth, "..." in rest)


def _read(text: str) -> Iterator[Template]:
    text = _NOT_CODE.sub(
        lambda found: found[0] if found[0][0] == "'" and found[0][1].isalnum() else " ", text
    )
    for operator, stand_in in _OPERATORS.items():
        text = text.replace(operator, stand_in)
    scopes: list[str | Template] = []
    for statement in _STATEMENT.finditer(text):
        head, end = statement.groups()
        opened: str | Template = found[1] if end == "{" and (found := _NAMESPACE.search(head)) else ""
        if scopes and isinstance(owner := scopes[-1], Template):
            owner.fields |= _fields(head)
        elif template := _template(head, [each for each in scopes if isinstance(each, str) and each], end):
            opened = template if template.parameters is None else ""
            yield template
        if end == "{":
            scopes.append(opened)
        elif end == "}" and scopes:
            scopes.pop()


def _template(head: str, namespaces: list[str], end: str) -> Template | None:
    if not (keyword := _TEMPLATE.search(head)):
        return None
    inner, rest = _bracketed(head[keyword.end() :], "<")
    own = tuple(map(_template_parameter, split_list(inner)))
    if own and (struct := _STRUCT.match(rest)):
        return Template("::".join([*namespaces, struct[1]]), own, end == "{")
    rest = rest.partition("__global__")[2] if own else ""
    for index in (index for index, character in outside_brackets(rest) if character == "("):
        name = re.split(r"[^\w:]", rest[:index].rstrip())[-1]
        if not _NOT_A_KERNELS_NAME.fullmatch(name):
            listed = split_list(_bracketed(rest[index:], "(")[0])
            types = () if listed == ["void"] else tuple(map(read_type, listed))
            return Template("::".join([*namespaces, name]), own, end == "{", types)
    return None


def _template_parameter(text: str) -> TemplateParameter:
    end = next((index for index, character in outside_brackets(text) if character == "="), len(text))
    default = text[end + 1 :].strip()
    for operator, stand_in in _OPERATORS.items():
        default = default.replace(stand_in, operator)
    words = re.findall(r"\w+", text[:end])
    is_named = (
        len(words) > 1 and text[:end].rstrip().endswith(words[-1]) and not _NUMBER_TYPE.match(words[-1])
    )
    return TemplateParameter(words[-1] if is_named else "", default or None, "..." in text[:end])


def _fields(statement: str) -> dict[str, TypePattern]:
    """Those that one statement declares, as in `const T *x, *y`."""
    fields, first = {}, None
    for declarator in split_list(statement) if "(" not in statement else ():
        pattern = (
            read_type(declarator)
            if first is None
            else first._replace(depth=read_type(f"_ {declarator}").depth)
        )
        first = first or pattern
        if names := re.findall(r"\w+", re.split(r"[\[=]", declarator)[0]):
            fields[names[-1]] = pattern
    return fields


def _bracketed(text: str, opener: str) -> tuple[str, str]:
    """What is within the bracket that `text` opens with, if it is `opener`, and the rest."""
    if not text.startswith(opener):
        return "", text
    end = next((index for index, _ in outside_brackets(text + " ") if index), len(text) + 1)
    return text[1 : end - 1], text[end:]

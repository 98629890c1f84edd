"""`_native.pyi` describes the extension: neither has a name that the other lacks."""

import ast
import inspect
import re
from pathlib import Path

import pytest

from cuore import _native

STUB = ast.parse(Path(_native.__file__).with_name("_native.pyi").read_text())
CLASSES = {node.name: node for node in STUB.body if isinstance(node, ast.ClassDef)}


def is_abstract(node):
    return isinstance(node, ast.FunctionDef) and "abstractmethod" in map(ast.unparse, node.decorator_list)


def declared(body):
    """Each function, class and variable by name, without type aliases, protocols and abstract methods."""
    found = {}
    for node in body:
        if isinstance(node, ast.AnnAssign) and "TypeAlias" not in ast.unparse(node.annotation):
            found[node.target.id] = node
        elif isinstance(node, ast.FunctionDef) and not is_abstract(node):
            found.setdefault(node.name, node)
        elif isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
            found[node.name] = node
    return found


def plain(names):
    return {name for name in names if not name.startswith("__") and not name.endswith("_")}


def test_the_module_has_the_names_of_the_stub():
    assert plain(vars(_native)) == plain(declared(STUB.body))


@pytest.mark.parametrize("name", sorted(name for name in CLASSES if not name.startswith("_")))
def test_a_class_has_the_members_of_the_stub(name):
    real, members = getattr(_native, name), declared(CLASSES[name].body)
    assert plain(vars(real)) == plain(members)
    for member, node in members.items():
        assert hasattr(real, member)
        is_method = isinstance(node, ast.FunctionDef) and "property" not in map(
            ast.unparse, node.decorator_list
        )
        assert is_method != inspect.isdatadescriptor(inspect.getattr_static(real, member)), member


def test_the_private_methods_that_native_code_calls_are_the_abstract_ones():
    """mypy then holds the runtime's classes to them."""
    sources = "".join(path.read_text() for path in (Path(__file__).parents[2] / "native").rglob("*.cpp"))
    called = re.findall(r'PyObject_CallMethod\w*\(\s*[^,]+,\s*"(_[a-z]\w*)"', sources)
    assert set(called) == {node.name for node in ast.walk(STUB) if is_abstract(node)}


def test_functions_take_as_many_arguments_as_the_stub_says():
    """nanobind records each function's parameters. Those of the C API, or with `**kwargs`, have none."""
    scopes = [(_native, STUB), *((getattr(_native, name, None), node) for name, node in CLASSES.items())]
    compared = 0
    for owner, scope in scopes:
        for name, node in declared(scope.body).items():
            overloads = getattr(getattr(owner, name, None), "__nb_signature__", ())
            if len(overloads) == 1 and isinstance(node, ast.FunctionDef) and "(**" not in overloads[0][0]:
                parameters = overloads[0][0].partition("(")[2].rpartition(") ->")[0]
                depth, words = 0, [""]
                for letter in parameters:
                    depth += (letter == "[") - (letter == "]")
                    if letter == "," and not depth:
                        words.append("")
                    else:
                        words[-1] += letter
                real = [word for word in map(str.strip, words) if word and word[0] not in "/*"]
                stub = node.args.posonlyargs + node.args.args + node.args.kwonlyargs
                assert len(real) == len(stub), name
                compared += 1
    assert compared > 10

"""The names of the dashboard's URL parameters, read from its source: rendering every view would be slow."""

import ast
from pathlib import Path

import evaldash

DASHBOARD_DIRECTORY = Path(evaldash.__file__).parent / "dashboard"


def find_calls(node):
    """Yield each call under `node` as the callee's source text and the call's node."""
    for child in ast.walk(node):
        if isinstance(child, ast.Call):
            yield ast.unparse(child.func), child


def find_url_accessors(modules):
    """Return the names of the functions that read one URL parameter, and of those that write several.

    A reader passes its first parameter on to `st.query_params.get` or to another reader.
    """
    readers = {"st.query_params.get"}
    writers = set()
    forwarded_to = {}
    for path, module in modules.items():
        for function in (node for node in module.body if isinstance(node, ast.FunctionDef)):
            first_parameter = [parameter.arg for parameter in function.args.args[:1]]
            names = (function.name, f"{path.stem}.{function.name}")
            for callee, call in find_calls(function):
                if callee == "st.query_params.from_dict":
                    writers.update(names)
                if first_parameter and [ast.unparse(value) for value in call.args[:1]] == first_parameter:
                    forwarded_to.setdefault(callee, set()).update(names)
    while new_readers := {name for reader in readers for name in forwarded_to.get(reader, ())} - readers:
        readers |= new_readers
    return readers, writers


def test_url_parameter_names(assert_matches_snapshot):
    modules = {path: ast.parse(path.read_bytes()) for path in DASHBOARD_DIRECTORY.rglob("*.py")}
    readers, writers = find_url_accessors(modules)

    parameter_names = set()
    for module in modules.values():
        for callee, call in find_calls(module):
            if callee in readers and call.args and isinstance(call.args[0], ast.Constant):
                parameter_names.add(call.args[0].value)
            elif callee in writers:
                parameter_names.update(keyword.arg for keyword in call.keywords if keyword.arg)
    assert_matches_snapshot("url_parameters", {"names": parameter_names})

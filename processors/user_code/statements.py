"""Reading the top-level statements of a user's module."""

import ast
import os
from collections.abc import Iterator
from contextlib import suppress

from higgsjet.errors import UserError
from higgsjet.processors.user_code.environment import Environment, find_user_modules

DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Import, ast.ImportFrom)
CONSTANT_TYPES = (bool, int, float, str, tuple)


def _has_side_effect(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.ClassDef):
        return any("dataclass" not in ast.unparse(decorator) for decorator in statement.decorator_list)
    if isinstance(statement, ast.Assign):
        return any(isinstance(target, ast.Attribute | ast.Subscript) for target in statement.targets)
    if isinstance(statement, ast.Expr):
        return not isinstance(statement.value, ast.Constant)
    if isinstance(statement, ast.If) and ast.unparse(statement.test) == "__name__ == '__main__'":
        return False
    return not isinstance(statement, DEFINITIONS) and any(map(_has_side_effect, _iterate_body(statement)))


def _iterate_body(node: ast.AST) -> Iterator[ast.stmt]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt):
            yield child
        elif isinstance(child, ast.ExceptHandler | ast.match_case):
            yield from _iterate_body(child)


def find_side_effects(source: bytes) -> Iterator[tuple[str, list[str]]]:
    """Yield each statement that may change a library's state, such as `ak.behavior`, and the names that it uses."""
    for statement in filter(_has_side_effect, ast.parse(source).body):
        names = {node.id for node in ast.walk(statement) if isinstance(node, ast.Name)}
        if isinstance(statement, ast.ClassDef):
            names.add(statement.name)
        yield ast.unparse(statement), sorted(names)


def _read_constants(source: bytes) -> dict[str, object]:
    """Return the names that `source` assigns once, at the top level, with their literal values."""
    tree = ast.parse(source)
    stored_names = [
        node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
    ]
    constants = {}
    for statement in tree.body:
        if isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value is not None:
            target = statement.targets[0] if isinstance(statement, ast.Assign) else statement.target
            if isinstance(target, ast.Name) and stored_names.count(target.id) == 1:
                with suppress(ValueError, TypeError):
                    constants[target.id] = ast.literal_eval(statement.value)
    return constants


def require_unmodified_constants(environment: Environment) -> None:
    """Raise if this process has assigned to a constant of a module that `environment` imports from its file.

    A file that was written after the process started is not checked: there, a difference may be an edit, which wins.
    """
    import psutil

    for name, module in find_user_modules().items():
        path = module.__file__ or ""
        if path not in environment.sources or name in environment.shared_names:
            continue
        if not os.path.exists(path) or os.path.getmtime(path) > psutil.Process().create_time():  # noqa: PTH110, PTH204
            continue
        for key, expected in _read_constants(environment.sources[path]).items():
            actual = vars(module).get(key, expected)
            if type(expected) in CONSTANT_TYPES and type(actual) in CONSTANT_TYPES and actual != expected:
                raise UserError(
                    f"{name}.{key} is {actual!r} in this process and {expected!r} in {path}, from which your "
                    "functions import it: change it in that file"
                )

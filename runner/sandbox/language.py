"""The compile-time half of the language layer: our RestrictedPython policy.

The stock policy rewrites assignment, iteration, calls and `print`, and some of that changes what
code means. This one refuses a short list of names, and only passes the value of each attribute
through a check. It runs in a sandbox of its own, since compiling is work on untrusted input.
"""

import ast
import marshal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from types import CodeType
from typing import Any, Literal

from RestrictedPython.transformer import RestrictingNodeTransformer

from runner.guest import rules
from runner.guest.messages import CompileReport

_Mode = Literal["verbatim", "caught", "unreached"]
"""What surrounds a node.

verbatim: an annotation or a pattern, which is checked but not rewritten.
caught: the body of a `try` that would catch an ImportError.
unreached: the body of an `if` that is false when a handler runs.
"""

_RECURSION_LIMIT = 4000
_MAX_FAULTS = 100
_CATCHES_IMPORT_ERROR = {"ImportError", "ModuleNotFoundError", "Exception", "BaseException"}
_NOT_AT_RUN_TIME = {"TYPE_CHECKING", "typing.TYPE_CHECKING", "__name__ == '__main__'"}
# In these modes, a refused import or builtin is left for the guards to refuse at run time.
_JUDGED_IF_REACHED = {"caught", "unreached"}
_INTERNAL_NAMES = {"__builtins__", "__loader__", "__spec__"}
# Syntax newer than the stock policy, or that it refuses outright. None of it reaches anything.
_ORDINARY = (
    *("AnnAssign", "Match", "match_case", "MatchSingleton", "MatchSequence"),
    *("MatchStar", "MatchAs", "MatchOr", "TypeAlias", "TypeVar", "ParamSpec", "TypeVarTuple"),
)


def _bound_names(tree: ast.AST) -> set[str]:
    """Every name that a module binds, in any scope. "*" stands for an import of unknown names."""
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, ast.arg):
            names.add(node.arg)
        else:
            name = getattr(node, "name", None)  # as of a function, a class or an `except`
            if isinstance(name, str):
                names.add(name)
    return names


def _catches_import_error(handler: ast.ExceptHandler) -> bool:
    if handler.type is None:
        return True
    named = {node.id for node in ast.walk(handler.type) if isinstance(node, ast.Name)}
    return bool(named & _CATCHES_IMPORT_ERROR)


class LanguageGuard(RestrictingNodeTransformer):
    """Collects one module's faults and imports, and puts a check around its attribute reads.

    A kind of node that is not listed is refused, so new syntax is never let in unseen.
    """

    def __init__(self, tree: ast.AST, allowed: frozenset[str], own: frozenset[str]) -> None:
        super().__init__()
        self.faults: list[tuple[int, str]] = []
        self.imports: set[str] = set()
        self._allowed = allowed
        self._own = own
        self._bound = _bound_names(tree)
        self._modes: set[_Mode] = set()

    def error(self, node: ast.AST, info: str) -> None:
        self.faults.append((getattr(node, "lineno", 1), info))

    @contextmanager
    def _within(self, mode: _Mode, applies: bool = True) -> Iterator[None]:
        before = set(self._modes)
        if applies:
            self._modes.add(mode)
        yield
        self._modes = before

    def _descend(self, node: ast.AST) -> Any:
        # An annotation may be kept as text, which dataclasses and pydantic read: leave it as is.
        for name in ("annotation", "returns"):
            annotation = getattr(node, name, None)
            if annotation is not None:
                with self._within("verbatim"):
                    self.visit(annotation)
                setattr(node, name, None)
                self.node_contents_visit(node)
                setattr(node, name, annotation)
                return node
        return self.node_contents_visit(node)

    def _check_attribute(self, node: ast.AST, name: str) -> None:
        if name in rules.ATTRIBUTES:
            self.error(node, rules.attribute_refusal(name))

    def visit_Name(self, node: ast.Name) -> Any:
        may_be_shadowed = node.id in self._bound or "*" in self._bound
        is_refused_builtin = node.id in rules.BUILTINS and not may_be_shadowed
        is_judged_now = node.id == "__import__" or not self._modes & _JUDGED_IF_REACHED
        if node.id.startswith("__sandbox_") or node.id in _INTERNAL_NAMES:
            self.error(node, f"The name {node.id!r} is not allowed. Use builtins by their names.")
        elif is_refused_builtin and is_judged_now:
            self.error(node, rules.builtin_refusal(node.id))
        return node

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        self._check_attribute(node, node.attr)
        self.node_contents_visit(node)
        if not isinstance(node.ctx, ast.Load) or "verbatim" in self._modes:
            return node
        if node.attr in rules.INDIRECT:
            check = rules.CHECK_ATTRIBUTE
            arguments = [node.value, ast.Constant(node.attr)]
        else:
            check = rules.CHECK_VALUE
            arguments = [node]
        call = ast.Call(ast.Name(check, ast.Load()), arguments, [])
        return ast.copy_location(call, node)

    def visit_MatchValue(self, node: ast.pattern) -> Any:
        with self._within("verbatim"):
            return self.node_contents_visit(node)

    def visit_MatchMapping(self, node: ast.MatchMapping) -> Any:
        return self.visit_MatchValue(node)

    def visit_MatchClass(self, node: ast.MatchClass) -> Any:
        for name in node.kwd_attrs:
            self._check_attribute(node, name)
        return self.visit_MatchValue(node)

    def _check_import(self, node: ast.AST, name: str) -> bool:
        if name.partition(".")[0] in self._own or rules.may_import(name, self._allowed):
            self.imports.add(name)
            return True
        if not self._modes & _JUDGED_IF_REACHED:
            self.error(node, rules.module_refusal(name))
        return False

    def visit_Import(self, node: ast.Import) -> Any:
        for alias in node.names:
            self._check_import(node, alias.name)
        return node

    def visit_ImportFrom(self, node: ast.ImportFrom) -> Any:
        if not node.level and node.module and self._check_import(node, node.module):
            for alias in node.names:
                self._check_attribute(node, alias.name)
                if alias.name != "*":
                    self._check_import(node, f"{node.module}.{alias.name}")
        return node

    def _visit_with_body_in(self, node: ast.If | ast.Try, mode: _Mode, applies: bool) -> Any:
        """Visit the body in `mode`, if that applies, and the rest of the node outside it."""
        with self._within(mode, applies):
            body = [self.visit(statement) for statement in node.body]
        node.body = []
        self.node_contents_visit(node)
        node.body = body
        return node

    def visit_If(self, node: ast.If) -> Any:
        is_unreached = ast.unparse(node.test) in _NOT_AT_RUN_TIME
        return self._visit_with_body_in(node, "unreached", is_unreached)

    def visit_Try(self, node: ast.Try) -> Any:
        is_caught = any(_catches_import_error(handler) for handler in node.handlers)
        return self._visit_with_body_in(node, "caught", is_caught)


# Each known kind of node with no method above is only descended into. That also replaces the
# stock policy's own methods, with their rewriting.
for _name in {*(f"visit_{kind}" for kind in _ORDINARY), *vars(RestrictingNodeTransformer)}:
    if _name.startswith("visit_") and _name not in vars(LanguageGuard):
        setattr(LanguageGuard, _name, LanguageGuard._descend)


def compile_app(
    modules: dict[str, tuple[str, str]], calls: list[str], allowed: frozenset[str], guarded: bool
) -> tuple[CompileReport, bytes]:
    """Check and compile an app, given each module's file name and text.

    Returns a report and, if that has no faults, the code of a `JobMessage`.
    """
    sys.setrecursionlimit(_RECURSION_LIMIT)
    warnings.simplefilter("ignore")
    own = frozenset(name.partition(".")[0] for name in modules)
    compiled: dict[str, tuple[str, CodeType, bool]] = {}
    faults: list[tuple[str, str, int, str]] = []
    imports: set[str] = set()
    for name, (file, text) in modules.items():
        try:
            text = text.removeprefix("\ufeff")
            tree = ast.parse(text, file)
            defined = _bound_names(tree)
            if any(isinstance(node, ast.AsyncFunctionDef) for node in ast.walk(tree)):
                imports.add("asyncio")
            guard = LanguageGuard(tree, allowed, own)
            checked = ast.fix_missing_locations(guard.visit(tree))
            code = compile(checked if guarded else text, file, "exec", dont_inherit=True)
        except SyntaxError as error:
            line = error.lineno or _line_of_null_byte(text)
            faults.append(("syntax", file, line, f"{type(error).__name__}: {error.msg}"))
            continue
        except (RecursionError, MemoryError, ValueError) as error:
            advice = str(error) if type(error) is ValueError else "Split up the deepest expression."
            faults.append(("syntax", file, 1, f"This code cannot be compiled. {advice}"))
            continue
        imports |= guard.imports
        if guarded:
            faults += [("security", file, line, message) for line, message in guard.faults]
        called = [call.partition(":")[2] for call in calls if call.startswith(f"{name}:")]
        for function in called:
            if function not in defined and "*" not in defined:
                faults.append(("syntax", file, 1, f"Define the function {function}(payload)."))
        compiled[name] = (file, code, file.endswith("/__init__.py"))
    _add_implicit_packages(compiled)
    libraries = sys.stdlib_module_names | allowed | {"runner"}
    for name, (file, _) in modules.items():
        if name.partition(".")[0] in libraries:
            faults.append(("syntax", file, 1, "A library has this module's name. Rename it."))
    outside = sorted(name for name in imports if name.partition(".")[0] not in own)
    report: CompileReport = {"faults": faults[:_MAX_FAULTS], "imports": outside}
    if faults:
        return report, b""
    sources = dict(modules.values())
    return report, marshal.dumps((compiled, sources, own, guarded))


def _line_of_null_byte(text: str) -> int:
    """The line of the first null byte, or 1. Python's error for a null byte names no line."""
    position = text.find("\0")
    if position < 0:
        return 1
    return text.count("\n", 0, position) + 1


def _add_implicit_packages(compiled: dict[str, tuple[str, CodeType, bool]]) -> None:
    """Add an empty package for each folder that has modules but no __init__.py."""
    for name in list(compiled):
        package = name.rpartition(".")[0]
        while package and package not in compiled:
            compiled[package] = (package.replace(".", "/"), compile("", package, "exec"), True)
            package = package.rpartition(".")[0]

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
from typing import Any

from RestrictedPython.transformer import RestrictingNodeTransformer

from runner.guest import rules
from runner.guest.messages import CompileReport

_CATCHES_IMPORT_ERROR = {"ImportError", "ModuleNotFoundError", "Exception", "BaseException"}
_NOT_AT_RUN_TIME = {"TYPE_CHECKING", "typing.TYPE_CHECKING", "__name__ == '__main__'"}
_JUDGED_IF_REACHED = {"caught", "unreached"}
_INTERNAL_NAMES = {"__builtins__", "__loader__", "__spec__"}
# Syntax newer than the stock policy, or that it refuses outright. None of it reaches anything.
_ORDINARY = (
    *("AnnAssign", "Match", "match_case", "MatchSingleton", "MatchSequence"),
    *("MatchStar", "MatchAs", "MatchOr", "TypeAlias", "TypeVar", "ParamSpec", "TypeVarTuple"),
)


def _bound_names(tree: ast.AST) -> set[str]:
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
        elif isinstance(node, ast.arg):
            names.add(node.arg)
        elif isinstance(name := getattr(node, "name", None), str):
            names.add(name)
    return names


class LanguageGuard(RestrictingNodeTransformer):
    """A kind of node that is not listed is refused, so new syntax is never let in unseen."""

    def __init__(self, tree: ast.AST, allowed: frozenset[str], own: frozenset[str]) -> None:
        super().__init__()
        self.faults: list[tuple[int, str]] = []
        self.imports: set[str] = set()
        self._allowed, self._own = allowed, own
        self._bound = _bound_names(tree)
        self._modes: set[str] = set()

    def error(self, node: ast.AST, info: str) -> None:
        self.faults.append((getattr(node, "lineno", 1), info))

    @contextmanager
    def _within(self, mode: str, applies: bool = True) -> Iterator[None]:
        before = set(self._modes)
        self._modes |= {mode} if applies else set()
        yield
        self._modes = before

    def _descend(self, node: ast.AST) -> Any:
        # An annotation may be kept as text, which dataclasses and pydantic read: leave it as is.
        for name in ("annotation", "returns"):
            if (annotation := getattr(node, name, None)) is not None:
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
        is_builtin = node.id in rules.BUILTINS and not self._bound & {node.id, "*"}
        if node.id.startswith("__sandbox_") or node.id in _INTERNAL_NAMES:
            self.error(node, f"The name {node.id!r} is not allowed. Use builtins by their names.")
        elif is_builtin and (node.id == "__import__" or not self._modes & _JUDGED_IF_REACHED):
            self.error(node, rules.builtin_refusal(node.id))
        return node

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        self._check_attribute(node, node.attr)
        self.node_contents_visit(node)
        if not isinstance(node.ctx, ast.Load) or "verbatim" in self._modes:
            return node
        if node.attr in rules.INDIRECT:
            guard, arguments = rules.CHECK_ATTRIBUTE, [node.value, ast.Constant(node.attr)]
        else:
            guard, arguments = rules.CHECK_VALUE, [node]
        return ast.copy_location(ast.Call(ast.Name(guard, ast.Load()), arguments, []), node)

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

    def _visit_apart(self, node: ast.If | ast.Try, mode: str, applies: bool) -> Any:
        with self._within(mode, applies):
            body = [self.visit(statement) for statement in node.body]
        node.body = []
        self.node_contents_visit(node)
        node.body = body
        return node

    def visit_If(self, node: ast.If) -> Any:
        return self._visit_apart(node, "unreached", ast.unparse(node.test) in _NOT_AT_RUN_TIME)

    def visit_Try(self, node: ast.Try) -> Any:
        catches = any(
            handler.type is None
            or any(
                getattr(each, "id", "") in _CATCHES_IMPORT_ERROR for each in ast.walk(handler.type)
            )
            for handler in node.handlers
        )
        return self._visit_apart(node, "caught", catches)


for _name in {*(f"visit_{kind}" for kind in _ORDINARY), *vars(RestrictingNodeTransformer)}:
    if _name.startswith("visit_") and _name not in vars(LanguageGuard):
        setattr(LanguageGuard, _name, LanguageGuard._descend)


def compile_app(
    modules: dict[str, tuple[str, str]], calls: list[str], allowed: frozenset[str], guarded: bool
) -> tuple[CompileReport, bytes]:
    """Takes each module's file name and text. Gives a report and, with no fault, the code."""
    sys.setrecursionlimit(4000)
    warnings.simplefilter("ignore")
    own = frozenset(name.partition(".")[0] for name in modules)
    compiled: dict[str, Any] = {}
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
            line = error.lineno or text.count("\n", 0, max(text.find("\0"), 0)) + 1
            faults.append(("syntax", file, line, f"{type(error).__name__}: {error.msg}"))
            continue
        except (RecursionError, MemoryError, ValueError) as error:
            advice = "Split up the deepest expression." if type(error) is not ValueError else error
            faults.append(("syntax", file, 1, f"This code cannot be compiled. {advice}"))
            continue
        imports |= guard.imports
        if guarded:
            faults += [("security", file, line, message) for line, message in guard.faults]
        for function in (call.partition(":")[2] for call in calls if call.startswith(f"{name}:")):
            if not defined & {function, "*"}:
                faults.append(("syntax", file, 1, f"Define the function {function}(payload)."))
        compiled[name] = (file, code, file.endswith("/__init__.py"))
    for name in list(compiled):  # a folder with no __init__.py is a package all the same
        while (name := name.rpartition(".")[0]) and name not in compiled:
            compiled[name] = (name.replace(".", "/"), compile("", name, "exec"), True)
    libraries = sys.stdlib_module_names | allowed | {"runner"}
    for name, (file, _) in modules.items():
        if name.partition(".")[0] in libraries:
            faults.append(("syntax", file, 1, "A library has this module's name. Rename it."))
    outside = sorted(name for name in imports if name.partition(".")[0] not in own)
    report: CompileReport = {"faults": faults[:100], "imports": outside}
    bundle = (compiled, dict(modules.values()), own, guarded)
    return report, b"" if faults else marshal.dumps(bundle)

"""Finds the source of a live function, and compiles it again on another Python."""

import __future__

import ast
import copy
import functools
import hashlib
import inspect
import linecache
import marshal
import warnings
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

_Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
FUTURE_FLAGS = __future__.annotations.compiler_flag


class Source(NamedTuple):
    """One function, without its decorators, defaults, annotations, docstring and comments."""

    text: str
    class_name: str  # Of the class around it, which mangles private names.
    mentions: dict[str, tuple[str, ...]]  # For each parameter with a default, the names in that.


def nested_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def digest(code: CodeType) -> str:
    """Equal for code that does the same, wherever its lines are."""

    def canonical(constant: Any) -> Any:
        if isinstance(constant, frozenset):  # Its order differs from process to process.
            return sorted(marshal.dumps(canonical(item), 2) for item in constant)
        if isinstance(constant, tuple):
            return tuple(map(canonical, constant))
        if isinstance(constant, slice):
            return {0: canonical((constant.start, constant.stop, constant.step))}
        return [digest(constant)] if isinstance(constant, CodeType) else constant

    parts = (
        (code.co_name, code.co_code, getattr(code, "co_exceptiontable", b"")),
        (code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars),
        (code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount),
        code.co_flags & ~inspect.CO_NESTED,
        [canonical(constant) for constant in code.co_consts],
    )
    return hashlib.blake2b(marshal.dumps(parts, 2), digest_size=16).hexdigest()


def find(code: CodeType) -> Source | None:
    """None unless the file, as it is now, compiles to this very code."""
    text = "".join(linecache.getlines(code.co_filename))
    wanted = digest(code)
    # A notebook compiles each statement alone, which gives other bytecode than a whole file does.
    for alone in (False, True):
        found = _index(text, code.co_flags & FUTURE_FLAGS, alone, code.co_name == "<lambda>")
        if wanted in found:
            return _extract(text, *found[wanted])
    return None


def _parse(text: str) -> ast.Module:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ast.parse(text)


def _functions(node: ast.AST, class_name: str) -> Iterator[tuple[_Function, str]]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, _Function):
            yield child, class_name
        yield from _functions(child, child.name if isinstance(child, ast.ClassDef) else class_name)


@functools.lru_cache(maxsize=16)
def _index(text: str, flags: int, alone: bool, lambdas: bool) -> dict[str, tuple[_Function, str]]:
    """The functions, or else the lambdas, of a file by the digest of their code."""
    flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    by_line: dict[tuple[str, int], tuple[_Function, str]] = {}
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # The user has seen them once.
            tree = ast.parse(text)
            for number, (node, class_name) in enumerate(_functions(tree, ""), start=len(text)):
                if isinstance(node, ast.Lambda) and lambdas:
                    # Several may share a line, so each gets one of its own.
                    node.lineno, node.end_lineno = 2 * number, 2 * number + 1
                    by_line["<lambda>", node.lineno] = node, class_name
                elif not isinstance(node, ast.Lambda) and not lambdas:
                    first = min(part.lineno for part in [node, *node.decorator_list])
                    by_line[node.name, first] = node, class_name
            units = [ast.Module([one], []) for one in tree.body] if alone else [tree]
            compiled = [compile(unit, "", "exec", flags, dont_inherit=True) for unit in units]
    except (SyntaxError, ValueError, RecursionError):
        return {}
    return {
        digest(code): by_line[code.co_name, code.co_firstlineno]
        for unit in compiled
        for code in nested_code(unit)
        if (code.co_name, code.co_firstlineno) in by_line
    }


class _KeepFormatStrings(ast.NodeTransformer):
    """ast.unparse may quote them in a way that older versions of Python refuse."""

    def __init__(self, text: str) -> None:
        self.text = text

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.AST:
        return ast.Name(f"({ast.get_source_segment(self.text, node)})", ast.Load())


def _names_in(node: ast.AST) -> tuple[str, ...]:
    return tuple(part.id for part in ast.walk(node) if isinstance(part, ast.Name))


def _extract(text: str, original: _Function, class_name: str) -> Source:
    node = copy.deepcopy(original)
    args = node.args
    positional = [*args.posonlyargs, *args.args]
    defaults = [
        *zip(reversed(positional), reversed(args.defaults), strict=False),
        *zip(args.kwonlyargs, args.kw_defaults, strict=True),
    ]
    mentions = {arg.arg: _names_in(default) for arg, default in defaults if default}
    args.defaults, args.kw_defaults = [], [None] * len(args.kwonlyargs)
    for arg in filter(None, [*positional, *args.kwonlyargs, args.vararg, args.kwarg]):
        arg.annotation = None
    if not isinstance(node, ast.Lambda):
        vars(node).update(decorator_list=[], returns=None, type_params=[])
        if ast.get_docstring(node) is not None:
            node.body = node.body[1:] or [ast.Pass()]
    return Source(ast.unparse(_KeepFormatStrings(text).visit(node)), class_name, mentions)


def class_mentions(filename: str, name: str) -> dict[str, tuple[str, ...]] | None:
    """For each attribute that a class statement of that name assigns, the names in its value."""
    return _class_index("".join(linecache.getlines(filename))).get(name)


@functools.lru_cache(maxsize=16)
def _class_index(text: str) -> dict[str, dict[str, tuple[str, ...]]]:
    index: dict[str, dict[str, tuple[str, ...]]] = {}
    try:
        classes = [node for node in ast.walk(_parse(text)) if isinstance(node, ast.ClassDef)]
    except (SyntaxError, ValueError, RecursionError):
        return {}
    for cls in classes:
        mentions = index.setdefault(cls.name, {})
        for one in cls.body:
            if isinstance(one, ast.Assign | ast.AnnAssign) and one.value:
                for target in one.targets if isinstance(one, ast.Assign) else [one.target]:
                    mentions |= dict.fromkeys(_names_in(target), _names_in(one.value))
    return index


def rebuild(source: Source, free_names: tuple[str, ...], flags: int, filename: str) -> CodeType:
    """Compiles the function inside a scope that has its free variables. Runs nothing."""
    (definition,) = ast.parse(source.text, filename).body
    bound = source.class_name or getattr(definition, "name", "")
    lines = [f"{name} = None" for name in free_names if name != "__class__"]
    if bound and bound not in free_names:
        lines.append(f"global {bound}")
    lines.append(f"class {source.class_name}: pass" if source.class_name else "pass")
    tree = ast.parse("def outer():\n " + "\n ".join(lines))
    outer: Any = tree.body[0]
    (outer.body[-1] if source.class_name else outer).body[-1] = definition
    compiled = compile(tree, filename, "exec", flags & FUTURE_FLAGS, dont_inherit=True)
    code = list(nested_code(compiled))[3 if source.class_name else 2]
    if code.co_freevars != free_names:
        raise SyntaxError(f"{code.co_name} has other free variables on this Python")
    linecache.cache[filename] = (len(source.text), None, source.text.splitlines(True), filename)
    return code

"""Which Python variables may still be read at each place where paths merge."""

import ast
import functools
from collections.abc import Iterable
from typing import TypeAlias

Names: TypeAlias = frozenset[str]
_NOTHING: Names = frozenset()


class Lifetimes:
    """The live variables after each `if` and loop of a function, and at each loop's head."""

    def __init__(self, tree: ast.FunctionDef) -> None:
        self.after: dict[ast.stmt, Names] = {}
        self.at_head: dict[ast.stmt, Names] = {}
        self._kept: dict[ast.stmt, Names] = {}
        self.assigned: dict[ast.stmt, Names] = {}
        """What each loop assigns."""
        self._exposed: dict[ast.stmt, Names] = {}
        self._names: dict[ast.AST, tuple[Names, Names]] = {}
        self._before(tree.body, _NOTHING, _NOTHING, _NOTHING, record=True)

    def _before(
        self, body: list[ast.stmt], live: Names, broken: Names, continued: Names, record: bool
    ) -> Names:
        for node in reversed(body):
            if record and isinstance(node, ast.If | ast.For | ast.While):
                self.after[node] = live
            match node:
                case ast.If():
                    then = self._before(node.body, live, broken, continued, record)
                    otherwise = self._before(node.orelse, live, broken, continued, record)
                    live = then | otherwise | self._uses(node.test)[0]
                case ast.For() | ast.While():
                    ended = self._before(node.orelse, live, broken, continued, record)
                    head = self._read_by(node) | ended | live
                    if record:
                        self.at_head[node] = head
                        self._before(node.body, head, live, head, record)
                    live = head | self._uses(node.iter)[0] if isinstance(node, ast.For) else head
                case ast.Break():
                    live = broken
                case ast.Continue():
                    live = continued
                case ast.Return():
                    live = self._uses(node)[0]
                    self._kept[node] = _NOTHING
                case _:
                    read, written = self._uses(node)
                    if record:
                        self._kept[node] = live - written
                    live = (live - written) | read
        return live

    def beyond(self, node: ast.stmt, part: set[ast.AST]) -> Names | None:
        """Give what a simple statement keeps, or reads outside a part of itself."""
        if node not in self._kept:
            return None
        names = (each for each in ast.walk(node) if isinstance(each, ast.Name) and each not in part)
        return self._kept[node] | {each.id for each in names if isinstance(each.ctx, ast.Load)}

    def _read_by(self, loop: ast.For | ast.While) -> Names:
        """Give what an iteration may read before it assigns it."""
        if loop not in self._exposed:
            exposed = self._before(loop.body, _NOTHING, _NOTHING, _NOTHING, record=False)
            read, written = self._uses(loop.target if isinstance(loop, ast.For) else loop.test)
            self._exposed[loop] = (exposed - written) | read
            self.assigned[loop] = written | self._written_by(loop.body)
        return self._exposed[loop]

    def _written_by(self, body: Iterable[ast.stmt]) -> Names:
        written: set[str] = set()
        for node in body:
            if isinstance(node, ast.If):
                written |= self._uses(node.test)[1] | self._written_by(node.body + node.orelse)
            elif isinstance(node, ast.For | ast.While):
                written |= self.assigned[node] | self._written_by(node.orelse)
                written |= self._uses(node.iter)[1] if isinstance(node, ast.For) else _NOTHING
            else:
                written |= self._uses(node)[1]
        return frozenset(written)

    def _uses(self, root: ast.AST) -> tuple[Names, Names]:
        """Give the names that an expression or a simple statement reads, and those it assigns."""
        if root not in self._names:
            names = [node for node in ast.walk(root) if isinstance(node, ast.Name)]
            read = {node.id for node in names if isinstance(node.ctx, ast.Load)}
            clauses = (node for node in ast.walk(root) if isinstance(node, ast.comprehension))
            inner = {part for clause in clauses for part in ast.walk(clause.target)}
            written = {n.id for n in names if isinstance(n.ctx, ast.Store) and n not in inner}
            # These may leave the earlier value, or a part of it, in the variable.
            if isinstance(root, ast.AugAssign | ast.Assert) or (
                isinstance(root, ast.AnnAssign) and root.value is None
            ):
                read |= written
            self._names[root] = frozenset(read), frozenset(written)
        return self._names[root]


lifetimes = functools.lru_cache(maxsize=256)(Lifetimes)

"""Nests: lists, tuples, namedtuples, dicts and types registered with jax. Dicts keep their insertion order."""

import copy
import functools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any

import jax

from tape_ops.kit.errors import ArgumentError

# Classes that need no question to jax. None is a leaf too.
leaf_classes: set[type] = {type(None), bool, int, float, complex, str}
_leaf_classes = leaf_classes  # the compiled core holds it in a C variable
DEEPEST = 500


class Node:
    """One container of a nest, opened."""

    __slots__ = ("children", "keys", "rebuild", "structure")

    def __init__(
        self, children: list[Any], keys: Sequence[Any], rebuild: Callable[[list[Any]], Any], structure: Any
    ) -> None:
        self.children = children
        self.keys = keys  # the name or the position of each child
        self.rebuild = rebuild
        self.structure = structure  # all of it but its children


def opened(node: Any) -> Node | None:
    """None for a leaf."""
    cls = type(node)
    if cls in _leaf_classes:
        return None
    if cls is list or cls is tuple:
        return Node(list(node), range(len(node)), cls, cls)
    if isinstance(node, dict):
        # Emptied, so that a tree keeps no leaf alive.
        empty = _refilled(node, [None] * len(node))
        return Node(list(node.values()), list(node), functools.partial(_refilled, empty), (cls, *node))
    if jax.tree_util.all_leaves([node]):
        return None
    return _opened_by_jax(node)


def _opened_by_jax(node: Any) -> Node:
    is_root = iter([True])
    structure: Any
    pairs, structure = jax.tree.flatten_with_path(node, is_leaf=lambda _: not next(is_root, False))
    keys = [jax.tree_util.keystr(path, simple=True) for path, _ in pairs]
    return Node([child for _, child in pairs], keys, structure.unflatten, structure)


def _refilled(mapping: dict[Any, Any], children: list[Any]) -> dict[Any, Any]:
    twin = mapping.copy() if type(mapping) is dict else copy.copy(mapping)
    for key, child in zip(mapping, children):
        twin[key] = child
    return twin


class Tree:
    """A nest without its leaves. Trees are equal if their containers and keys are."""

    __slots__ = ("branches", "node")

    def __init__(self, node: Node | None, branches: list["Tree"]) -> None:
        self.node = node  # without its children; None for a leaf
        self.branches = branches

    def unflatten(self, leaves: Iterable[Any]) -> Any:
        return self._filled(iter(leaves))

    def _filled(self, leaves: Iterator[Any]) -> Any:
        if self.node is None:
            return next(leaves)
        return self.node.rebuild([branch._filled(leaves) for branch in self.branches])

    def paths(self) -> list[tuple[Any, ...]]:
        """For each leaf, the keys that lead to it."""
        if self.node is None:
            return [()]
        return [(key, *path) for key, branch in zip(self.node.keys, self.branches) for path in branch.paths()]

    def _key(self) -> Hashable:
        return None if self.node is None else (self.node.structure, *[branch._key() for branch in self.branches])

    def __hash__(self) -> int:
        return hash(self._key())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Tree) and self._key() == other._key()


_LEAF = Tree(None, [])


def flatten(nest: Any, is_leaf: Callable[[Any], bool] | None = None) -> tuple[list[Any], Tree]:
    found: list[Any] = []
    return found, _tree_of(nest, found, is_leaf, 0)


def _tree_of(nest: Any, found: list[Any], is_leaf: Callable[[Any], bool] | None, depth: int) -> Tree:
    node = None if is_leaf is not None and is_leaf(nest) else opened(nest)
    if node is None:
        found.append(nest)
        return _LEAF
    if depth == DEEPEST:
        raise too_deep("nest")
    children, node.children, branches = node.children, [], []
    for child in children:
        branches.append(_tree_of(child, found, is_leaf, depth + 1))
    return Tree(node, branches)


def too_deep(op: str, limit: int = DEEPEST) -> ArgumentError:
    return ArgumentError(f"{op}: a container is over {limit} levels deep, or holds itself. Flatten it.")


def leaves(nest: Any) -> list[Any]:
    return flatten(nest)[0]


def pack_like(nest: Any, new_leaves: Iterable[Any]) -> Any:
    return flatten(nest)[1].unflatten(new_leaves)


def map_leaves(function: Callable[[Any], Any], nest: Any) -> Any:
    old_leaves, tree = flatten(nest)
    return tree.unflatten([function(leaf) for leaf in old_leaves])


def matching(nest: Any, other: Any, op: str, roles: tuple[str, str]) -> list[Any]:
    """For each leaf of `nest`, what `other` has in its place. Dicts are matched by key, and None matches anything."""
    found: list[Any] = []
    _match(nest, other, found, op, roles)
    return found


def _match(nest: Any, other: Any, found: list[Any], op: str, roles: tuple[str, str]) -> None:
    parent = opened(nest)
    if parent is None:
        found.append(other)
    elif other is None:
        found += [None] * len(leaves(nest))
    else:
        counterparts = _counterparts(nest, len(parent.children), other, op, roles)
        for index in range(len(counterparts)):
            _match(parent.children[index], counterparts[index], found, op, roles)


def _counterparts(nest: Any, count: int, other: Any, op: str, roles: tuple[str, str]) -> list[Any]:
    counterparts = None
    if isinstance(nest, dict):
        if isinstance(other, dict) and nest.keys() == other.keys():
            counterparts = [other[key] for key in nest]
    elif type(nest) is type(other) or (isinstance(nest, (list, tuple)) and type(other) in (list, tuple)):
        twin = opened(other)
        counterparts = None if twin is None else twin.children
    if counterparts is None or len(counterparts) != count:
        raise ArgumentError(
            f"{op}: the {roles[1]} are not nested like the {roles[0]}: {_outline(other)} against {_outline(nest)}. "
            "Give one for each, in the same structure."
        )
    return counterparts


def spread(prefix: Any, nest: Any, op: str, roles: tuple[str, str]) -> list[Any]:
    """For each leaf of `nest`, the leaf of `prefix` that covers it. `prefix` may stop short of the leaves."""
    subtrees = matching(prefix, nest, op, roles)
    covers = [pack_like(each, [leaf] * len(leaves(each))) for each, leaf in zip(subtrees, leaves(prefix))]
    return matching(nest, pack_like(prefix, covers), op, roles)


def _outline(node: Any) -> str:
    parent = opened(node)
    if parent is None:
        return f"a {type(node).__name__}"
    if isinstance(node, dict):
        return f"a dict with keys {list(node)}"
    return f"a {type(node).__name__} of {len(parent.children)}"

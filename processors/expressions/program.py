"""The compiled form of expressions: a list of instructions, in which equal subexpressions are one entry."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

from higgsjet.fingerprint import compute_digest
from higgsjet.processors.expressions.syntax import ExpressionError

MAX_PROGRAM_DEPTH = 200
"""The longest chain of instructions. The evaluator recurses along it."""

Node = int
"""The index of an instruction in its program."""


class Instruction(NamedTuple):
    """One operation on the results of earlier instructions. `Evaluator` has a method for each `operation`."""

    operation: str
    operands: tuple[Node, ...]
    parameters: tuple[Any, ...]


def get_branch_name(base: str, field: str) -> str:
    """Return the branch with the `field` of the file's collection `base`. A plain list has the empty field."""
    return f"{base}_{field}" if field else base


def find_anchor_branch(base: str, branches: Collection[str]) -> str:
    """Return a branch from which the number of objects in the collection `base` follows."""
    for name in f"{base}_pt", base:
        if name in branches:
            return name
    return min((name for name in branches if name.startswith(f"{base}_")), default=f"{base}_pt")


class Program:
    """The instructions of all expressions that have been compiled with one set of definitions."""

    def __init__(self) -> None:
        self.instructions: list[Instruction] = []
        self.use_counts: list[int] = []
        """For each node, the number of instructions that have it as an operand."""
        self._nodes: dict[Instruction, Node] = {}
        self._depths: list[int] = []
        self._parameters: dict[tuple[tuple[Node, ...], str], tuple[Any, ...]] = {}
        self._digests: dict[Node, str] = {}

    def add_instruction(self, operation: str, *operands: Node, parameters: tuple[Any, ...] = ()) -> Node:
        """Return the node of this instruction, which is appended unless the program has it already."""
        instruction = Instruction(operation, operands, parameters)
        if instruction not in self._nodes:
            depth = 1 + max((self._depths[operand] for operand in operands), default=0)
            if depth > MAX_PROGRAM_DEPTH:
                raise ExpressionError(f"with its definitions, it is over {MAX_PROGRAM_DEPTH} operations deep")
            self._nodes[instruction] = len(self.instructions)
            self.instructions.append(instruction)
            self._depths.append(depth)
            self.use_counts.append(0)
            for operand in operands:
                self.use_counts[operand] += 1
        return self._nodes[instruction]

    def get_digest(self, node: Node) -> str:
        """Return a hash of the computation of `node`, which is independent of names, spacing and other expressions."""
        if node not in self._digests:
            operation, operands, parameters = self.instructions[node]
            self._digests[node] = compute_digest(operation, [*map(self.get_digest, operands)], repr(parameters))
        return self._digests[node]

    def get_branch(self, node: Node, branches: Collection[str] = ()) -> str | None:
        """Return the branch that the instruction `node` itself reads from a file with `branches`, if any."""
        operation, _, parameters = self.instructions[node]
        if operation == "branch":
            return str(parameters[0])
        if operation == "field":
            return get_branch_name(*parameters)
        return find_anchor_branch(parameters[0], branches) if operation == "collection" else None

    def choose_alternative(self, node: Node, branches: Collection[str]) -> Node:
        """Return the operand of an `if_branch` instruction that applies to a file with `branches`."""
        _, (present, absent), (branch, other_branch) = self.instructions[node]
        # If the file has neither branch, the error names the first.
        is_present = branch in branches or (other_branch is not None and other_branch not in branches)
        return present if is_present else absent

    def iter_nodes(self, roots: Iterable[Node], branches: Collection[str] | None = None) -> Iterator[Node]:
        """Yield each node that `roots` need once: for a file with `branches`, or for any file."""
        pending = list(roots)[::-1]
        visited = set()
        while pending:
            node = pending.pop()
            if node in visited:
                continue
            visited.add(node)
            yield node
            if branches is not None and self.instructions[node].operation == "if_branch":
                pending.append(self.choose_alternative(node, branches))
            else:
                pending.extend(reversed(self.instructions[node].operands))

    def list_branches(self, roots: Iterable[Node], branches: Collection[str] | None = None) -> list[str]:
        """Return the branches that `roots` read, with those of `branches` whose presence they test."""
        names = []
        for node in self.iter_nodes(roots, branches):
            operation, _, parameters = self.instructions[node]
            if operation == "if_branch" and parameters[0] in (branches or ()):
                names.append(parameters[0])
            names.append(self.get_branch(node, branches or ()))
        return list(dict.fromkeys(filter(None, names)))

    def list_parameters(self, roots: Iterable[Node], operation: str) -> list[Any]:
        """Return the first parameter of each instruction with `operation` that `roots` need."""
        key = tuple(roots), operation
        if key not in self._parameters:
            instructions = (self.instructions[node] for node in self.iter_nodes(key[0]))
            parameters = (entry.parameters[0] for entry in instructions if entry.operation == operation)
            self._parameters[key] = tuple(dict.fromkeys(parameters))
        return list(self._parameters[key])

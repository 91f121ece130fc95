"""The lowest pT that a condition implies for some object of a collection, from which a skim takes its threshold."""

from functools import cache

from higgsjet.processors.expressions.program import Instruction, Node, Program

MIRRORED_COMPARISONS = {"less": "greater", "less_equal": "greater_equal", "equal": "equal", "not_equal": "not_equal"}
MIRRORED_COMPARISONS |= {mirrored: name for name, mirrored in MIRRORED_COMPARISONS.items()}
LOWER_BOUND_COMPARISONS = ("greater", "greater_equal", "equal")


class PtBoundFinder:
    """Finds bounds on the collection `base`. A form that it does not recognise implies none, which is a bound of 0."""

    def __init__(self, program: Program, base: str, index: Node | None = None) -> None:
        """With `index`, the bound is on that chosen object, and not on any object."""
        self.instructions = program.instructions
        self.base = base
        self.index = index
        self.pt_field = Instruction("field", (), (base, "pt"))
        self.find_bound = cache(self._find_bound)

    def _find_bound(self, condition: Node, is_per_object: bool = False) -> float:
        """Return a pT that one object reaches in an event that passes, or that each passing object reaches."""
        operation, operands, parameters = self.instructions[condition]
        if operation in ("and", "or"):
            bounds = [self.find_bound(operand, is_per_object) for operand in operands]
            return max(bounds) if operation == "and" else min(bounds)
        if operation != "compare":
            return 0
        left, right = (self.instructions[operand] for operand in operands)
        comparison = parameters[0]
        if left.operation == "constant":
            left, right, comparison = right, left, MIRRORED_COMPARISONS[comparison]
        is_lower_bound = right.operation == "constant" and comparison in LOWER_BOUND_COMPARISONS
        limit = max(0.0, float(right.parameters[0])) if is_lower_bound else 0.0
        if is_per_object:
            return limit if left == self.pt_field else 0
        if left.operation == "take" and left.parameters == (self.base, None) and self.index in (None, left.operands[1]):
            object_bound = self.find_object_bound(self.instructions[left.operands[1]].operands[0])
            return max(object_bound, limit if self.instructions[left.operands[0]] == self.pt_field else 0)
        requires_object = limit > 0 or (is_lower_bound and comparison == "greater" and right.parameters[0] == "0.0")
        if left.operation == "count" and requires_object and self.index is None:
            return self.find_object_bound(left.operands[0])
        return 0

    def find_object_bound(self, objects: Node) -> float:
        """Return a pT that every member of `objects` reaches."""
        operation, operands, _ = self.instructions[objects]
        if operation == "collection":
            return 0
        filter_bound = self.find_bound(operands[1], True) if operation == "filter" else 0
        return max(filter_bound, self.find_object_bound(operands[0]))

"""Compiling expressions: resolving their names against the definitions."""

import ast
from collections import OrderedDict
from dataclasses import replace
from functools import cache, partial
from math import inf, nan, pi
from threading import local

from higgsjet.analysis.jets import stored
from higgsjet.processors.expressions import syntax
from higgsjet.processors.expressions.nanoaod_names import BRANCH_GROUPS, COLLECTIONS
from higgsjet.processors.expressions.program import get_branch_name
from higgsjet.processors.expressions.settings import Definitions, ObjectConfig
from higgsjet.processors.expressions.syntax import ExpressionError
from higgsjet.processors.expressions.translator import Context, Translator, locate_errors
from higgsjet.processors.expressions.values import (
    BranchGroup,
    ChosenObject,
    ConditionalObject,
    Numbers,
    Objects,
    Value,
)
from higgsjet.settings import suggest_name

CANDIDATE = "candidate"
"""The name of the first candidate, whether `selection` or `candidates` defines it."""
CONSTANTS = {"pi": pi, "inf": inf, "missing": nan, "true": 1, "false": 0}
MIN_TYPO_SIMILARITY = 0.75
MAX_CACHED_COMPILERS = 64


class _CycleError(ExpressionError):
    """A definition depends on itself."""


class Compiler(Translator):
    """Translates expressions with one set of `definitions` into one program."""

    def __init__(self, definitions: Definitions) -> None:
        sources = {entry.source for entry in definitions.objects.values() if entry.source.isidentifier()}
        super().__init__(definitions.lookups, COLLECTIONS | (sources - definitions.names))
        self.definitions = definitions
        self.conditions: dict[object, Numbers] = {}
        """A cache for the callers that combine cuts, which they do again for each block of events."""
        self._aliases = {name.replace("-", "_"): name for name in definitions.external_columns if "-" in name}
        self._compiled_texts: dict[str, Value] = {}
        self._scoped_values: dict[object, Numbers] = {}
        self._defined_values: dict[str, Value] = {}
        self._pending_names: list[str] = []

    def compile_value(self, text: str, key: str = "") -> Value:
        """Return the value of an expression that is outside any object's scope."""
        if text not in self._compiled_texts:
            if text in self.definitions.external_columns:
                self._compiled_texts[text] = self.builder.build_column(text)
            else:
                self._compiled_texts[text] = self.compile_text(text, Context(key=key))
        return self._compiled_texts[text]

    def compile_numbers(self, text: str, key: str = "") -> Numbers:
        """Return the value of an expression that gives a number for each event, or for each of some objects."""
        value = self.compile_value(text, key)
        if isinstance(value, Numbers):
            return value
        with locate_errors(text, key):
            return self.builder.to_numbers(value)

    def compile_column(self, text: str, key: str = "") -> Numbers:
        """Return the value of an expression that gives one number for each event."""
        numbers = self.compile_numbers(text, key)
        if numbers.scope:
            reason = "this is a list in each event: use count, sum, any or all, or name one entry"
            if text.replace(".", "_").isidentifier():
                reason = f"{text} is a list in each event: name one entry, as in {text}[0], or use sum, min or max"
            raise ExpressionError(reason, text, 1, key)
        return numbers

    def compile_objects(self, text: str, key: str = "") -> Objects:
        value = self.compile_text(text, Context(key=key, expects_list=True))
        if not isinstance(value, Objects):
            raise ExpressionError("this is no list of objects, such as Muon or jets[:4]", text, 1, key)
        return value

    def compile_in_scope(self, text: str, context: Context) -> Numbers:
        """Return a number for each object of `context.scope`, or for each event if that is None."""
        # An `Objects` compares equal to one with other added columns.
        cache_key = text, context, tuple(map(id, context.scope.columns.values())) if context.scope else ()
        if cache_key not in self._scoped_values:
            self._scoped_values[cache_key] = self._build_in_scope(text, context)
        return self._scoped_values[cache_key]

    def _build_in_scope(self, text: str, context: Context) -> Numbers:
        value = self.compile_text(text, context)
        with locate_errors(text, context.key):
            numbers = self.builder.to_numbers(value)
            if numbers.scope not in (context.scope, None):
                raise ExpressionError("this is a list of other objects: use an index, count, sum, any or all")
            if context.scope and not numbers.scope:
                node = self.program.add_instruction("repeat", numbers.node, parameters=(context.scope.base,))
                return Numbers(node, context.scope, numbers.is_condition)
            return numbers

    def compile_for_collection(self, text: str, base: str | None, key: str = "") -> Numbers:
        """Return a number for every object of the file's collection `base`, or for each event if that is None."""
        scope = self.builder.build_collection(base) if base else None
        return self.compile_in_scope(text, Context(key=key, scope=scope))

    def compile_text(self, text: str, context: Context) -> Value:
        text = stored.expand_score(syntax.normalise_text(text))
        with locate_errors(text, context.key):
            tree = syntax.parse_expression(syntax.replace_hyphens(text, self._aliases.values()))
        return self.translate_tree(tree, replace(context, text=text))

    def compile_definition(self, name: str) -> Value:
        """Return the value of an entry of `objects`, `candidates` or `columns`."""
        if name in self._pending_names:
            cycle = [*self._pending_names[self._pending_names.index(name) :], name]
            raise _CycleError(f"{name} depends on itself: {' → '.join(cycle)}")
        if name not in self._defined_values:
            self._pending_names.append(name)
            try:
                self._defined_values[name] = self._build_definition(name)
            finally:
                self._pending_names.pop()
        return self._defined_values[name]

    def _build_definition(self, name: str) -> Value:
        definitions = self.definitions
        section = next(key for key in ("objects", "candidates", "columns") if name in getattr(definitions, key))
        key = "" if name in definitions.builtin_names else f"{section}.{name}"
        if section == "objects":
            return self._build_objects(definitions.objects[name], key)
        text = getattr(definitions, section)[name]
        value = self.compile_text(text, Context(key=key))
        is_one_object = isinstance(value, ConditionalObject) or (
            isinstance(value, ChosenObject) and not value.index.scope
        )
        if section == "candidates" and not is_one_object:
            raise ExpressionError("a candidate is one object in each event, such as fatjets[0]", text, 1, key)
        return value

    def _build_objects(self, settings: ObjectConfig, key: str) -> Objects:
        builder = self.builder
        objects = self.compile_objects(settings.source, key and f"{key}.from")
        is_file_collection = objects == builder.build_collection(objects.base)
        for name in COLLECTIONS if objects.base not in COLLECTIONS else ():
            if objects.base.lower() in (name.lower(), f"{name.lower()}s"):
                raise ExpressionError(f"unknown collection; did you mean '{name}'?", settings.source, 1, f"{key}.from")

        def compile_field(text: str, subkey: str) -> Numbers:
            return self.compile_in_scope(text, Context(key=key and f"{key}.{subkey}", scope=scope))

        columns = {
            name: cache(partial(compile_field, text, f"columns.{name}")) for name, text in settings.columns.items()
        }
        objects = scope = replace(objects, columns={**objects.columns, **columns})
        conditions = [compile_field(settings.cut, "cut")] if settings.cut else []
        for text, radius in settings.clean.items():
            others = self.compile_text(text, Context(key=f"{key}.clean", expects_list=True))
            with locate_errors(text, f"{key}.clean"):
                distance = builder.build_delta_r(objects, others)
                is_unopposed = builder.build_logic("not", builder.build_exists(distance))
                conditions.append(
                    builder.build_logic("or", builder.build_comparison("greater", distance, radius), is_unopposed)
                )
        sort_key = None
        if settings.sort_by or is_file_collection:
            sort_key = builder.to_float(compile_field(settings.sort_by or "pt if has(pt) else 0", "sort_by"))
        if conditions:
            objects = builder.build_filter(objects, builder.build_logic("and", *conditions))
        if sort_key:
            # A sort by pT needs no earlier order to break its ties.
            parameters = (settings.sort_by in (None, "pt"),)
            node = self.program.add_instruction("sort", objects.node, sort_key.node, parameters=parameters)
            objects = replace(objects, node=node)
        return objects

    def _translate_name(self, tree: ast.Name, context: Context) -> Value:
        name = self._aliases.get(tree.id, tree.id)
        if name in CONSTANTS:
            return self.builder.build_constant(CONSTANTS[name])
        if context.scope and not self._is_object_name(name):
            return self._resolve_in_scope(name, context.scope)
        return self._resolve_in_event(name, context.expects_list)

    def _is_object_name(self, name: str) -> bool:
        definitions = self.definitions
        return any(name in names for names in (definitions.objects, definitions.candidates, self.collections))

    def _resolve_in_scope(self, name: str, scope: Objects) -> Value:
        """Return the field `name` of the objects if the file has it, and otherwise the event's value of that name."""
        name = name.removeprefix(f"{scope.base}_")
        field = self.builder.build_field(scope, name)
        if name in scope.columns or name in self.definitions.builtin_names:
            return field
        try:
            value = self._resolve_in_event(name, expects_list=False)
        except _CycleError:  # a column of the chosen objects may be named after the field that it reads
            return field
        if not isinstance(value, Numbers) or value.scope:
            return value
        other_branch = None if name in self.definitions.names else self.program.get_branch(value.node)
        return self.builder.build_alternatives(get_branch_name(scope.base, name), field, value, other_branch)

    def _resolve_in_event(self, name: str, expects_list: bool) -> Value:
        builder = self.builder
        if name in self.definitions.external_columns:
            return self.builder.build_column(name)
        if name in self.definitions.names:
            return self.compile_definition(name)
        if name in self.collections:
            return builder.build_collection(name)
        if name in BRANCH_GROUPS:
            return BranchGroup(name)
        prefix, _, field = name.partition("_")
        if name.startswith(stored.PREFIX) and not expects_list and CANDIDATE in self.definitions.names:
            return builder.build_field(self.compile_definition(CANDIDATE), field)
        if prefix in self.collections and field:
            return builder.build_field(builder.build_collection(prefix), field)
        if expects_list and prefix not in BRANCH_GROUPS:
            self._reject_misspelt_name(name)
            return builder.build_collection(name)
        return builder.build_branch(name)

    def _reject_misspelt_name(self, name: str) -> None:
        """Raise if `name`, which is used as objects, is close to a defined name. A file's start in upper case."""
        defined_names = [name for name in (*self.definitions.objects, *self.definitions.candidates) if name[0] != "_"]
        suggestion = suggest_name(name, defined_names, MIN_TYPO_SIMILARITY if len(name) > 2 else 0.5)
        if name[0].islower() and suggestion:
            raise ExpressionError(f"unknown name '{name}'{suggestion}")


class _ThreadCache(local):
    """A compiler is not thread-safe, and the nodes of one mean nothing to another."""

    def __init__(self) -> None:
        self.compilers: OrderedDict[str, Compiler] = OrderedDict()


_cache = _ThreadCache()


def get_compiler(definitions: Definitions) -> Compiler:
    """Return this thread's compiler for `definitions`, so that the samples of an era compile each expression once."""
    compilers = _cache.compilers
    if definitions.digest not in compilers:
        if len(compilers) >= MAX_CACHED_COMPILERS:
            compilers.popitem(last=False)
        compilers[definitions.digest] = Compiler(definitions)
    compilers.move_to_end(definitions.digest)
    return compilers[definitions.digest]

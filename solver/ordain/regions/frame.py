"""Users' integers and sympy expressions as isl functions. sympy is loaded only where one is given."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from typing import Any

import islpy as isl

from ordain.model import isl_limits
from ordain.model.errors import InputError
from ordain.model.names import isl_names

PARAM, AXIS = isl.dim_type.param, isl.dim_type.set

_COMPARISONS = {"==": isl.PwAff.eq_set, "<=": isl.PwAff.le_set, ">=": isl.PwAff.ge_set}


def number(value: Any) -> Any:
    """An isl value of any magnitude."""
    return isl.Val(str(value))


def scalar(value: Any, what: str) -> Any:
    """A Python integer, or else a sympy expression that has symbols."""
    if hasattr(value, "__index__"):
        try:
            return operator.index(value)
        except TypeError:
            pass
    elif getattr(value, "free_symbols", None) and hasattr(value, "as_coeff_Mul"):
        return value
    raise InputError(f"{what} takes integers or sympy expressions of them, not {value!r}")


def scalars(values: Iterable[Any], what: str) -> tuple[Any, ...]:
    if not isinstance(values, tuple | list | Iterable):
        raise InputError(f"{what} takes a sequence with a value for each axis, not {values!r}")
    return tuple([value if type(value) is int else scalar(value, what) for value in values])


def concrete(*values: Any) -> bool:
    return all(type(value) is int for value in values)


def is_zero(value: Any) -> bool:
    return bool((value if concrete(value) else value.expand()) == 0)


class Frame:
    """Builds isl sets of one rank. `symbols` grows to say what each of their parameters stands for.

    A term that is not affine, such as `N*M`, becomes a parameter of its own. That is exact for every
    operation, as each holds for all values of the parameters.
    """

    def __init__(self, rank: int, symbols: Mapping[str, Any] | None = None) -> None:
        self.symbols = dict(symbols or {})
        self.universe = isl.Set.universe(isl.Space.set_alloc(isl_limits.SHARED, 0, rank))
        self._zero = isl.Aff.zero_on_domain(isl.LocalSpace.from_space(self.universe.get_space()))

    def axis(self, k: int) -> Any:
        return self._zero.set_coefficient_val(isl.dim_type.in_, k, 1).to_pw_aff()

    def value(self, term: Any) -> Any:
        function = self._function(term if concrete(term) else term.expand())
        if not concrete(term) and not function.sub(function.floor()).non_zero_set().is_empty():
            raise InputError(f"{term} is not always an integer; round it with sympy.floor or //")
        return function

    def box(self, lower: Sequence[Any], upper: Sequence[Any]) -> Any:
        cells = self.universe
        for k, (start, stop) in enumerate(zip(lower, upper)):
            if concrete(start, stop):
                cells = cells.lower_bound_val(AXIS, k, number(start)).upper_bound_val(
                    AXIS, k, number(stop - 1)
                )
            else:
                axis = self.axis(k)
                cells = cells.intersect(axis.ge_set(self.value(start))).intersect(
                    axis.lt_set(self.value(stop))
                )
        return cells

    def preimage(self, cells: Any, coordinates: Sequence[Any]) -> Any:
        """The points of this frame at which some isl functions give a member of `cells`."""
        function = isl.PwMultiAff.from_domain(self.universe)
        for coordinate in coordinates:
            function = function.flat_range_product(isl.PwMultiAff.from_pw_aff(coordinate))
        return cells.preimage_pw_multi_aff(function)

    def adopt(self, cells: Any, symbols: Mapping[str, Any]) -> Any:
        """A set from another frame, with its parameters called what they are called here."""
        names = [self._name(symbols[name]) for name in cells.get_var_names(PARAM)]
        if len(set(names)) < len(names):
            raise InputError(f"two of the symbols {list(symbols.values())} cannot be told apart in isl")
        return renamed(cells, names)

    def context(self) -> Any:
        """The parameter values that the symbols' assumptions, such as `positive=True`, allow."""
        allowed = self.universe
        for term in list(self.symbols.values()):
            value, zero = self._parameter(term), self._zero.to_pw_aff()
            for holds, compare in (
                (term.is_positive, value.gt_set),
                (term.is_nonnegative, value.ge_set),
                (term.is_negative, value.lt_set),
                (term.is_nonpositive, value.le_set),
            ):
                if holds:
                    allowed = allowed.intersect(compare(zero))
        return allowed.params()

    def _function(self, term: Any) -> Any:
        if concrete(term) or term.is_Rational:
            return self._zero.set_constant_val(number(term)).to_pw_aff()
        kind, args = type(term).__name__, term.args
        factor, rest = term.as_coeff_Mul(rational=True)
        if factor != 1:
            return self._function(rest).scale_val(number(factor))
        if kind in ("Add", "Min", "Max"):
            return reduce(getattr(isl.PwAff, kind.lower()), map(self._function, args))
        if kind == "Abs":
            return self._function(args[0]).max(self._function(-args[0]))
        if kind == "Mod" and args[1].is_Rational:
            return self._function(args[0] - args[1] * (args[0] / args[1] // 1))
        if kind in ("floor", "ceiling") and args[0].as_numer_denom()[1].is_Integer:
            inner = self._function(args[0].expand())
            return inner.floor() if kind == "floor" else inner.ceil()
        if kind == "Piecewise" and args[-1].cond == True:  # noqa: E712  sympy's true is not Python's
            result = self._function(args[-1].expr)
            for value, test in reversed(args[:-1]):
                result = self._truth(test).indicator_function().cond(self._function(value), result)
            return result
        return self._parameter(term)

    def _truth(self, test: Any) -> Any:
        if test.is_Relational:
            if test.rel_op not in _COMPARISONS:  # isl's strict comparisons are wrong for fractions
                return self._truth(test.negated).complement()
            return _COMPARISONS[test.rel_op](self._function(test.lhs), self._function(test.rhs))
        test = test.to_nnf(simplify=False)
        join = {"And": isl.Set.intersect, "Or": isl.Set.union}.get(type(test).__name__)
        if join is None:
            raise InputError(f"a condition compares integers, and {test} does not")
        return reduce(join, map(self._truth, test.args))

    def _parameter(self, term: Any) -> Any:
        function = self._zero.add_dims(PARAM, 1).set_dim_name(PARAM, 0, self._name(term))
        return function.set_coefficient_val(PARAM, 0, 1).to_pw_aff()

    def _name(self, term: Any) -> str:
        """Symbols of one name are one parameter, and one that came from isl matches by its isl name."""
        from ordain.engines.counting import Parameter

        [stem] = isl_names([str(term)])
        for name, known in self.symbols.items():
            by_name = term.is_Symbol and known.is_Symbol and not (term.is_Dummy or known.is_Dummy)
            from_isl = isinstance(term, Parameter) or isinstance(known, Parameter)
            if term == known or (by_name and term.name == known.name) or (from_isl and name == stem):
                self.symbols[name] = max(
                    known,
                    term,
                    key=lambda symbol: (not isinstance(symbol, Parameter), len(symbol.assumptions0)),
                )
                return name
        whole = term.xreplace({symbol: Parameter(symbol.name) for symbol in term.free_symbols})
        if term.is_integer is False or not (
            whole.is_integer or type(term).__name__ in ("floor", "ceiling", "Mod")
        ):
            raise InputError(f"a bound must be an integer, and {term} need not be one")
        name = isl_names([*self.symbols, stem])[-1]
        self.symbols[name] = term
        return name


def renamed(cells: Any, names: Sequence[str]) -> Any:
    for k, name in enumerate(names):
        cells = cells.set_dim_name(PARAM, k, name)
    return cells

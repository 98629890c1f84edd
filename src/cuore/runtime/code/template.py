"""`KernelTemplate`: a kernel whose template arguments come of each launch's own."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import zip_longest
from typing import Any, NoReturn, Self

from cuore import _native
from cuore.compiler.reflection.templates import Template
from cuore.errors import ArgumentError, NVRTCError
from cuore.runtime.code.kernel import Kernel
from cuore.runtime.context import Context
from cuore.runtime.interop.deduction import Deduction, DeductionError, Vocabulary, dtype_of, is_small
from cuore.runtime.session import session
from cuore.status import Status

_MOST_REMEMBERED = 256


class KernelTemplate(Kernel):
    """It launches as any kernel does. All else that a Kernel has is its instances'."""

    _declarations: Sequence[Template]
    _given: Sequence[str]
    _vocabulary: Vocabulary
    _instantiate: Callable[[str], Kernel]
    _deduced: dict[tuple[object, ...], str]

    @classmethod
    def _declared(
        cls,
        declarations: Sequence[Template],
        given: Sequence[str],
        vocabulary: Vocabulary,
        instantiate: Callable[[str], Kernel],
    ) -> Self:
        """`given` are its first arguments, or "auto". `instantiate` finds an instance by its whole name."""
        self = _native.Kernel.__new__(cls)
        self._declarations, self._given, self._vocabulary = declarations, given, vocabulary
        self._instantiate, self._deduced, self._session = instantiate, {}, session()
        self._display_name = f"{declarations[0].name}<{', '.join([*given, '...'])}>"
        self._make_template()
        return self

    def deduce(self, *args: object) -> Kernel:
        key = tuple([is_small(each) if type(each) is int else (type(each), dtype_of(each)) for each in args])
        name = self._deduced.get(key) or self._name_for(args, key)
        try:
            instance = self._instantiate(name)
        except NVRTCError as error:
            error.add_note(f"The launch's arguments chose {name}.")
            raise
        if isinstance(instance, KernelTemplate):  # A launch would ask it in turn, for ever.
            problem = "auto stands for one parameter, or for all of a pack"
            raise Status.INVALID_VALUE.error(
                f"{self.name} leaves {name} incomplete; {problem}", ArgumentError
            )
        return instance

    def _name_for(self, args: Sequence[object], key: tuple[object, ...]) -> str:
        names: dict[str, None] = {}
        reasons, is_lasting = [], True
        for declaration in self._declarations:
            deduction = Deduction(declaration, self._given, self._vocabulary)
            try:
                names[f"{declaration.name}<{', '.join(deduction.arguments(args))}>"] = None
            except DeductionError as error:
                reasons.append(str(error))
            is_lasting &= deduction.is_lasting
        if len(names) > 1:
            reasons = [f"the arguments fit {' and '.join(names)} alike"]
        if len(names) != 1:
            reason = min(reasons, key=lambda each: each.startswith("expected"))
            advice = "" if reason.startswith("expected") else f"; {self._advice()}"
            raise Status.INVALID_VALUE.error(f"{self.name}: {reason}{advice}", ArgumentError)
        if is_lasting and len(self._deduced) < _MOST_REMEMBERED:
            self._deduced[key] = next(iter(names))
        return next(iter(names))

    def _advice(self) -> str:
        declaration = self._declarations[0]
        names = [each.name or "..." for each in declaration.template_parameters]
        pairs = zip_longest(self._given, names, fillvalue="auto")
        name = f"{declaration.name}<{', '.join(name if given == 'auto' else given for given, name in pairs)}>"
        return f'give its template arguments, as in module["{name}"]'

    def over(self, *extent: Any, **named: Any) -> Callable[..., None]:
        return partial(self._launch_over, extent, named)

    def _launch_over(self, extent: Sequence[Any], named: dict[str, Any], *args: object) -> None:
        self.deduce(*args).over(*extent, **named)(*args)

    def _function(self, context: Context | None = None) -> NoReturn:
        raise Status.INVALID_VALUE.error(
            f"{self.name} is a template; {self._advice()}, or ask for its deduce(*arguments)"
        )

    def __eq__(self, other: object) -> bool:
        return self is other

    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return f"<Kernel {self.name}>"

"""`tune`, and what it returns."""

import os
import statistics
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from numbers import Integral, Real
from typing import Any

from cuore import cache
from cuore.backends import tool
from cuore.compiler.signature import NameNotFoundError
from cuore.errors import CUDAError, InvalidValueError, KernelCheckError, KernelFaultError, NVRTCError
from cuore.module import Module
from cuore.runtime.code.kernel import Kernel
from cuore.runtime.code.sources import Code
from cuore.runtime.device import Device
from cuore.runtime.interop.parameters import leaves
from cuore.runtime.measuring import time_once
from cuore.status import Status
from cuore.tools import checker
from cuore.tools.tuning.arrays import TunedArrays
from cuore.tools.tuning.variants import Choices, Dim3, Variant, Variants, list_variants
from cuore.typing import IsStreamType

_Dimensions = int | Sequence[int]
_BUDGET_MS = 50.0
_FEWEST_SAMPLES, _MOST_SAMPLES = 3, 11


@dataclass(frozen=True)
class Trial:
    """One variant, with the median `time` of a launch in milliseconds, or the reason for its `rejection`."""

    values: dict[str, Any]
    block: Dim3
    time: float | None
    rejection: str | None


@dataclass(frozen=True)
class Tuned:
    """The fastest variant. Call it with a launch's arguments, or launch its `kernel` on another grid.

    `values` has its macros and template arguments, and `time` is in milliseconds. If it was remembered from
    an earlier search, `trials` is empty. `shapes` are those of the arrays that its grid is for.
    """

    module: Module
    kernel: Kernel
    values: dict[str, Any]
    block: Dim3
    grid: Dim3
    shmem: int
    time: float
    trials: tuple[Trial, ...]
    shapes: list[tuple[int, ...]]

    def __call__(self, *args: object, stream: IsStreamType | None = None) -> None:
        if (shapes := _shapes(args)) != self.shapes:
            raise InvalidValueError(
                f"the grid of {self.kernel.name} was tuned for arrays of shapes {self.shapes}, not {shapes}; "
                "tune it for those, or write best.kernel[grid, best.block](...)"
            )
        self.kernel[self.grid, self.block, stream, self.shmem](*args)

    def __repr__(self) -> str:
        variant = Variant(self.values, self.block, self.grid, self.shmem)
        return f"<Tuned {self.kernel.name} with {variant}: {self.time:.4g} ms>"


def tune(
    program: Module | Code | Iterable[Code],
    name: str,
    args: Sequence[object],
    *,
    over: _Dimensions | Callable[[Any], _Dimensions] | None = None,
    grid: _Dimensions | Callable[[Any], _Dimensions] | None = None,
    blocks: Iterable[_Dimensions] | Callable[[Any], Iterable[_Dimensions]] = (64, 128, 256, 512, 1024),
    macros: Choices | None = None,
    template: Choices | None = None,
    shmem: int | Callable[[Any], int] = 0,
    where: Callable[[Any], object] | None = None,
    expected: Sequence[object] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    check: bool = True,
    variables: Mapping[str, Any] | None = None,
    remember: bool = True,
    progress: bool = True,
    **options: Any,
) -> Tuned:
    """Find the fastest variant of the kernel `name` that is right for `args`, on the current device.

    `program` and `options` are as for `compile`. Every combination of `blocks`, `macros` and `template`
    arguments is tried. The grid covers the extent `over`, or else is `grid`. A function among these gets the
    variant, with its values and its `block` as attributes.

    `expected` has, for each argument, what it should hold afterwards or None. Without it, all the variants
    must agree. On the CPU device each also runs once under the checker, unless `check` is false. The arrays
    end as they began.
    """
    if not isinstance(name, str) or not isinstance(args, list | tuple):
        raise TypeError('write tune(source_or_module, "kernel", (arguments, ...), over=count, ...)')
    if not all(isinstance(each or {}, Mapping) for each in (macros, template, variables)):
        raise TypeError('macros, template and variables are dicts, as in macros={"TILE": [8, 16]}')
    if not all(each is None or (isinstance(each, Real) and not each < 0) for each in (rtol, atol)):
        raise InvalidValueError(f"rtol and atol are numbers from 0 up, not {rtol!r} and {atol!r}")
    macros, template = dict(macros or {}), dict(template or {})
    if shared := macros.keys() & template.keys() or {"block"} & {*macros, *template}:
        raise InvalidValueError(
            f"the name {min(shared)} is taken; each macro and template argument needs its own"
        )
    variants = list_variants(macros | template, blocks, over, grid, shmem, where)
    code = Variants(program, name, list(macros), variables or {}, options)
    search = _Search(code, name, args, expected, (rtol, atol), check)
    # Numbers that are not integers seldom decide what is fastest, and often change.
    counts = [int(each) for each in leaves(tuple(args)) if isinstance(each, Integral)]
    about = name, list(macros), variants, search.arrays.layouts, counts, expected is None, rtol, atol, check
    key = cache.make_key("tune", code.source, options.get("arch"), about, _describe(search.device))
    try:
        if remember and code.is_known and (tuned := search.recall(cache.read(key), variants)):
            return tuned
        index, tuned = search.run(variants, progress)
    except BaseException:
        with suppress(CUDAError):  # After a fault the device restores nothing.
            search.arrays.read()
            search.arrays.restore()
        raise
    if code.is_known:
        cache.write(key, f"{index} {tuned.time}".encode())
    return tuned


class _RejectedError(Exception):
    pass


class _Search:
    def __init__(
        self,
        code: Variants,
        name: str,
        args: Sequence[object],
        expected: Sequence[object] | None,
        tolerances: tuple[float | None, float | None],
        check: bool,
    ) -> None:
        self._code, self._name, self._tolerances = code, name, tolerances
        self._has_answer, self._shapes = expected is not None, _shapes(args)
        self.device = Device()
        self._stream = self.device.default_stream
        self._checks = check and self.device._state.backend.runs_tools
        self.arrays = TunedArrays(args, expected, self._stream)
        self._reference: Variant | None = None  # the one that the others must agree with
        if self._has_answer and self.arrays.mismatch(*tolerances) is None:
            raise InvalidValueError(
                "the arguments already hold what is expected, so a variant that does nothing would pass; "
                "clear the outputs first, or lower rtol and atol"
            )

    def recall(self, entry: bytes | None, variants: Sequence[Variant]) -> Tuned | None:
        """The winner of an earlier search, unless it is wrong for what is expected now."""
        if not entry:
            return None
        index, time = entry.split()
        if self._has_answer:
            try:
                self._verify(variants[int(index)], checks=False)
            except _RejectedError:
                return None
        return self._tuned(variants[int(index)], float(time), ())

    def run(self, variants: Sequence[Variant], progress: bool) -> tuple[int, Tuned]:
        def say(text: str) -> None:
            if progress:
                print(self._name, text, file=sys.stderr, flush=True)

        trials, causes = [], []
        for number, variant in enumerate(variants, 1):
            try:
                time, rejection = self._time(self._verify(variant, self._checks)), None
            except _RejectedError as error:
                time, rejection = None, str(error)
                causes.append(error.__cause__)
            except KernelFaultError as error:
                error.add_note(f"The variant was {variant}. Leave it out with where=.")
                raise
            trials.append(Trial(variant.values, variant.block, time, rejection))
            say(f"{number}/{len(variants)}  {variant}: {rejection or f'{time:.4g} ms'}")
        timed = [(trial.time, index) for index, trial in enumerate(trials) if trial.time is not None]
        if not timed:
            if causes[0] and len({trial.rejection for trial in trials}) == 1:
                raise causes[0]  # The mistake is no variant's own.
            reasons = (
                f"\n  {each}: {trial.rejection}" for each, trial in zip(variants, trials[:10], strict=False)
            )
            raise InvalidValueError(f"every variant of {self._name} was rejected:{''.join(reasons)}")
        time, index = min(timed)
        say(f"is fastest with {variants[index]}: {time:.4g} ms")
        return index, self._tuned(variants[index], time, tuple(trials))

    def _verify(self, variant: Variant, checks: bool) -> Callable[[], None]:
        """Runs it once, and returns its launch."""
        try:
            launch = self._launch(variant)
            with checker.check() if checks else nullcontext():
                launch()
        except NameNotFoundError:
            raise
        except CUDAError as error:
            if (reason := _rejection(error)) is None:
                raise
            if isinstance(error, KernelCheckError):
                self.arrays.read()
                self.arrays.restore()
            raise _RejectedError(reason) from error
        self.arrays.read()
        self.arrays.restore()
        if not self._has_answer and self._reference is None:
            if not self.arrays.has_changed:
                raise InvalidValueError(
                    f"{self._name} changed none of its arrays with {variant}, so no variant can be told "
                    "right from wrong; pass arrays and not addresses, and clear the outputs first"
                )
            self._reference = variant
            self.arrays.expect_result()
        elif (mismatch := self.arrays.mismatch(*self._tolerances)) and self._has_answer:
            raise _RejectedError(f"wrong: {mismatch}")
        elif mismatch:
            raise InvalidValueError(
                f"{self._name} with {variant} disagrees with {self._reference}: {mismatch}; "
                "say which is right with expected="
            )
        return launch

    def _launch(self, variant: Variant) -> Callable[[], None]:
        _, kernel = self._code.kernel(variant, self.arrays.args)
        return partial(kernel[variant.grid, variant.block, self._stream, variant.shmem], *self.arrays.args)

    def _time(self, launch: Callable[[], None]) -> float:
        """Each launch starts from the same contents, on which a kernel's time and its safety may depend."""
        samples: list[float] = []
        while len(samples) <= _FEWEST_SAMPLES or (
            len(samples) <= _MOST_SAMPLES and sum(samples[1:]) < _BUDGET_MS
        ):
            samples.append(time_once(launch, self._stream))
            self.arrays.restore()
        return statistics.median(samples[1:])  # The first may compile.

    def _tuned(self, variant: Variant, time: float, trials: tuple[Trial, ...]) -> Tuned:
        module, kernel = self._code.kernel(variant, self.arrays.args)
        return Tuned(module, kernel, **vars(variant), time=time, trials=trials, shapes=self._shapes)


def _shapes(args: Sequence[object]) -> list[tuple[int, ...]]:
    return [tuple(shape) for each in leaves(tuple(args)) if (shape := getattr(each, "shape", None))]


def _rejection(error: CUDAError) -> str | None:
    """Why the variant is out, in a line; None if the error is not the variant's."""
    lines = str(error).splitlines()
    if isinstance(error, NVRTCError):
        return "does not compile: " + next((line for line in lines[1:] if "error" in line), lines[0])
    if isinstance(error, KernelCheckError) and error.findings:
        return f"the checker found {str(error.findings[0]).splitlines()[0]}"
    if isinstance(error, InvalidValueError) or error.code == Status.LAUNCH_OUT_OF_RESOURCES:
        return f"cannot launch: {lines[0]}"
    return None


def _describe(device: Device) -> tuple[object, ...]:
    settings = sorted(item for item in os.environ.items() if item[0].startswith("CUORE_CPU_"))
    on_host = (
        (os.cpu_count(), settings, tool.active_name()) if device._state.backend.shares_host_memory else ()
    )
    return device.backend, device.name, device.arch, device.properties.multiprocessor_count, *on_host

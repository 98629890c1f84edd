"""`cuore.tune`. Which variant is fastest is decided by a stand-in for the clock."""

import itertools

import numpy as np
import pytest

import cuore
from cuore import InvalidValueError
from cuore.tools.tuning import tuner

SOURCE = r"""
static_assert(STEP != 3, "three will not do");
template <class T, int SKIP = 0> __global__ void add(const T* x, T* y, int n) {
    int i = (blockIdx.x * blockDim.x + threadIdx.x) * STEP;
    for (int j = i; j < i + STEP - SKIP && j < n; ++j) y[j] += x[j];
}
struct Queue { int* count; int* items; };
__constant__ int item;
__global__ void push(Queue q) { q.items[atomicAdd(q.count, 1)] = item; }
"""
N = 100


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """Each sample is shorter than the last, so the last variant that is timed wins."""
    times, real = iter(range(10**6, 0, -1)), tuner.time_once
    monkeypatch.setattr(tuner, "time_once", lambda *given: real(*given) * 0 + next(times))


def tune_add(x, y, **settings):
    usual = {"over": lambda v: -(-N // v.STEP), "blocks": [32], "macros": {"STEP": [2]}, "check": False}
    return cuore.tune(SOURCE, "add", (x, y, N), **usual | {"remember": False} | settings)


def operands():
    return np.arange(N, dtype="f4"), cuore.to_device(np.ones(N, "f4"))


def test_the_fastest_right_variant_wins_and_the_rest_say_why_not(device, capsys):
    x, y = operands()
    space = {"blocks": [32, 2048], "macros": {"STEP": [3, 2]}, "template": {"SKIP": [0, 1]}}
    tuned = tune_add(x, y, expected=[None, x + 1, None], where=lambda v: v.STEP == 2 or not v.SKIP, **space)
    assert (tuned.values, tuned.block, tuned.grid) == ({"STEP": 2, "SKIP": 0}, (32, 1, 1), (2, 1, 1))
    reasons = [trial.rejection for trial in tuned.trials]
    assert "does not compile" in reasons[0]
    assert "three will not do" in reasons[0]
    assert reasons[2] is None
    assert reasons[3].startswith("cannot launch")
    assert reasons[4] == "wrong: argument 2 differs in 50 of 100 elements; at [1] it is 1.0, not 2.0"
    lines = capsys.readouterr().err.splitlines()
    assert lines[4] == f"add 5/6  block=32 STEP=2 SKIP=1: {reasons[4]}"
    assert lines[6].startswith("add is fastest with block=32 STEP=2 SKIP=0: ")
    assert (y.to_numpy() == 1).all()
    tuned(x, y, N)
    assert (y.to_numpy() == x + 1).all()
    with pytest.raises(InvalidValueError, match=r"tuned for arrays of shapes \[\(100,\), \(100,\)\]"):
        tuned(np.ones(500, "f4"), np.ones(500, "f4"), 500)


def test_the_winner_is_remembered_while_it_is_right(device, capsys):
    x, y = operands()
    first = tune_add(x, y, blocks=[64, 32], expected=[None, x + 1, None], progress=False)
    again = tune_add(2 * x, y, blocks=[64, 32], expected=[None, 2 * x + 1, None], remember=True)
    assert (again.block, again.time, again.trials) == ((32, 1, 1), first.time, ())
    assert not capsys.readouterr().err
    assert (y.to_numpy() == 1).all()
    with pytest.raises(InvalidValueError, match="every variant of add was rejected"):
        tune_add(x, y, blocks=[64, 32], expected=[None, x + 2, None], remember=True)


def test_without_an_answer_the_variants_must_agree(device):
    x, y = np.arange(N, dtype="f4"), np.ones(N, "f4")
    assert tune_add(x, y, blocks=[32, 64]).block == (64, 1, 1)
    with pytest.raises(InvalidValueError, match="SKIP=0 disagrees with block=32 STEP=2 SKIP=1: argument 2"):
        tune_add(x, y, template={"SKIP": [1, 0]})
    tune_add(y, y, expected=[None, 2, None])
    assert (y == 1).all()


def test_every_launch_starts_from_the_same_contents(device):
    module = cuore.compile(SOURCE, define_macro="STEP=2")
    queue = {"count": cuore.zeros(1, "i4").buffer, "items": np.zeros(32, "i4")}
    answer = {"count": np.array([32], "i4"), "items": 7}
    cuore.tune(module, "push", [queue], grid=1, blocks=[32], expected=[answer], variables={"item": 7})
    assert not queue["items"].any()


def test_the_checker_rejects_a_variant_that_would_fault(cpu):
    module = cuore.compile(SOURCE, define_macro="STEP=2")
    module.globals["item"] = 1
    queue = {"count": cuore.zeros(1, "i4"), "items": np.zeros(32, "i4")}
    tuned = cuore.tune(module, "push", [queue], grid=1, blocks=[32, 64], remember=False)
    assert tuned.block == (32, 1, 1)
    assert tuned.trials[1].rejection.startswith("the checker found")
    assert (queue["count"].item(), queue["items"].any()) == (0, False)


def test_a_mistake_that_is_no_variants_own_is_raised_as_it_is(device):
    with pytest.raises(cuore.ArgumentError, match="argument 3"):
        cuore.tune(SOURCE, "add", (*operands(), 0.5), over=N, macros={"STEP": [2]}, check=False)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"macros": {"STEP": [2], "STPE": [1]}}, "never uses the macro STPE"),
        ({"macros": {"STEP": 2}}, "STEP must be a list of the values to try, not 2"),
        ({"template": {"SKP": [0]}}, "no template parameter SKP; it has T, SKIP"),
        ({"blocks": [0]}, "a block must be a positive integer"),
        ({"blocks": range(1, 1002)}, "Kernel Tuner"),
        ({"blocks": lambda v: itertools.count(1)}, "Kernel Tuner"),
        ({"rtol": -1}, "numbers from 0 up"),
        ({"expected": [None, "2", None]}, "argument 2 is of float32"),
        ({"where": lambda v: False}, "no variant"),
        ({"expected": [np.ones(N)]}, "for each of the 3 arguments"),
        ({"expected": [None, np.ones(3), None]}, r"argument 2 has shape \(100,\)"),
        ({"expected": [None, 1, None]}, "already hold what is expected"),
        ({"expected": [None, 2, 2]}, "argument 3 is not an array"),
        ({"template": {"SKIP": [2]}}, "changed none of its arrays"),
    ],
)
def test_mistakes_are_named(device, settings, message):
    with pytest.raises(InvalidValueError, match=message):
        tune_add(*operands(), **settings)

"""A graph is checked however and whenever it was built."""

import functools

import numpy as np
import pytest

import cuore
from cuore.graph import GraphDefinition

SOURCE = """
__global__ void put(int* out, int index) { out[index] = 1; }
__global__ void clash(int* out) { *out = threadIdx.x; }
__global__ void get(int* out, const int* in, int index) { *out = in[index]; }
__global__ void follow(int* out, const int* in, int index) { if (in[index]) atomicAdd(out, 1); }
"""
ONE, TWO = cuore.LaunchConfig(grid=1, block=1), cuore.LaunchConfig(grid=1, block=64)


@functools.cache
def compiled():
    return cuore.compile(SOURCE)


@pytest.fixture
def module(cpu):
    return compiled()


def kinds_in(work):
    try:
        with cuore.check():
            work()
    except cuore.KernelCheckError as error:
        return [finding.kind for finding in error.findings]
    return []


def captured(kernel, data):
    return cuore.capture(kernel[1, 64], data)


def by_hand(kernel, data):
    graph = GraphDefinition()
    graph.launch(TWO, kernel, data)
    return graph.instantiate()


def in_a_child_in_a_body(kernel, data):
    graph, child = GraphDefinition(), GraphDefinition()
    child.launch(TWO, kernel, data)
    graph.if_then(graph.create_condition(1)).then.embed(child.clone())
    return graph.instantiate()


def launched_in_a_capture(kernel, data):
    return cuore.capture(captured(kernel, data))


def updated(kernel, data):
    graph = GraphDefinition()
    node = graph.launch(ONE, kernel, data)
    executable = graph.instantiate()
    executable[node].update(config=TWO, kernel=kernel, args=(data,))
    return executable


def reshaped(kernel, data):
    graph = GraphDefinition()
    graph.launch(ONE, kernel, data).update(config=TWO)
    return graph.instantiate()


@pytest.mark.parametrize(
    "build", [captured, by_hand, in_a_child_in_a_body, launched_in_a_capture, updated, reshaped]
)
def test_a_graph_from_before_the_checker_is_checked_under_it_and_only_there(cpu, module, build):
    graph = build(module.clash, cuore.zeros(1, "int32"))
    for _ in range(2):
        graph()
        cpu.sync()
        assert kinds_in(graph) == ["race"]


def test_a_graph_from_under_the_checker_runs_plain_code_afterwards(cpu, module):
    graphs = []
    kinds_in(lambda: [graphs.append(captured(module.clash, cuore.zeros(1, "int32"))), graphs[0]()])
    graphs[0]()
    cpu.sync()
    assert kinds_in(graphs[0]) == ["race"]


def test_an_earlier_graph_knows_the_bounds_of_its_inputs(cpu, module):
    data = np.from_dlpack(cuore.LegacyPinnedMemoryResource().allocate(64)).view("int32")
    data[:] = 0
    view = data[:4]
    view.flags.writeable = False
    arguments = cuore.zeros(1, "int32"), view, 16
    graph = cuore.capture(module.get[1, 1], *arguments)
    assert kinds_in(graph) == kinds_in(lambda: module.get[1, 1](*arguments)) != []


@pytest.mark.parametrize("is_ordered", [False, True])
@pytest.mark.parametrize("between", ["nothing", "event", "memory", "child"])
def test_branches_race_unless_an_edge_orders_them(cpu, module, between, is_ordered):
    def work():
        graph, data = GraphDefinition(), cuore.zeros(1, "int32")
        first = graph.launch(ONE, module.put, data, 0)
        if between == "event":
            first = first.record(cpu.create_event())
        elif between == "memory":
            block = first.allocate(4)
            first = block.deallocate(block.dptr)
        writer = GraphDefinition() if between == "child" else graph
        second = writer.memset(data, 0, 4)
        second = graph.embed(writer) if between == "child" else second
        if is_ordered:
            second.pred.add(first)
        executable = graph.instantiate()
        executable()
        executable()

    assert set(kinds_in(work)) == (set() if is_ordered else {"race"})


@pytest.mark.parametrize(
    ("mistake", "kinds"),
    [
        (None, []),
        ("unwritten", ["uninitialized"]),
        ("beyond", ["out-of-bounds"]),
        ("freed", ["use-after-free"]),
    ],
)
def test_a_graphs_memory_lasts_from_its_allocation_to_its_free(cpu, module, mistake, kinds):
    graph, out = GraphDefinition(), cuore.zeros(2, "int32")
    last = block = graph.allocate(8)
    if mistake != "unwritten":
        last = last.memset(block.dptr, 0, 8)
    if mistake == "freed":
        last = last.deallocate(block.dptr)
    last = last.launch(ONE, module.follow, out, block.dptr, 2 if mistake == "beyond" else 1)
    if mistake != "freed":
        last.deallocate(block.dptr)
    executable = graph.instantiate()
    assert kinds_in(lambda: [executable(), executable()]) == kinds

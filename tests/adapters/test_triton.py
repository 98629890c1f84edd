"""Triton kernels, written as for a GPU, on the CPU device."""

import pytest

import cuore
import cuore.compat
from cuore.adapters import choice

torch = pytest.importorskip("torch")
triton = pytest.importorskip("triton")
tl = triton.language


@pytest.fixture(autouse=True)
def adapted(cpu, monkeypatch, tmp_path_factory):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "triton"))
    monkeypatch.setenv("TRITON_DEFAULT_FP_FUSION", "1")
    monkeypatch.setattr(choice, "uses_cpu", lambda: True)
    with cuore.compat.install():
        torch.manual_seed(0)
        yield


@triton.jit
def scale(source, target, factor, count, block: tl.constexpr):
    i = tl.program_id(0) * block + tl.arange(0, block)
    tl.store(target + i, factor * tl.load(source + i, mask=i < count), mask=i < count)


def scaled(x, factor):
    y = torch.empty_like(x)
    scale[(triton.cdiv(x.numel(), 128),)](x, y, factor, x.numel(), 128)
    return y


def test_a_kernel_runs_in_both_passes_of_a_function():
    class Triple(torch.autograd.Function):
        forward = staticmethod(lambda context, x: scaled(x, 3.0))
        backward = staticmethod(lambda context, gradient: scaled(gradient.contiguous(), 3.0))

    x = torch.randn(300, device="cuda", requires_grad=True)
    y = Triple.apply(x)
    y.square().sum().backward()
    torch.testing.assert_close((y, x.grad), (3 * x, 18 * x))
    assert triton.testing.do_bench(lambda: scaled(x, 3.0), warmup=0, rep=1) > 0


def test_a_kernel_runs_in_a_custom_operator():
    operator = torch.library.custom_op(
        "cuore_test::triple", lambda x: scaled(x, 3.0), mutates_args=(), schema="(Tensor x) -> Tensor"
    )
    operator.register_autograd(lambda context, gradient: operator(gradient.contiguous()))
    x = torch.randn(300, device="cuda", requires_grad=True)
    y = torch.compile(operator)(x)
    y.sum().backward()
    torch.testing.assert_close((y, x.grad), (3 * x, torch.full_like(x, 3)))


def test_registers_are_the_assemblers():
    x = torch.ones(4096, device="cuda")
    small, large = (scale[(1,)](x, x, 2.0, 4096, block, num_warps=2) for block in (128, 4096))
    assert 0 < small.n_regs < 32 < large.n_regs
    assert small.n_spills == 0


def test_a_host_tensor_is_refused():
    x = torch.ones(300)
    with pytest.raises(ValueError, match=r"argument source .*cpu tensor"):
        scale[(3,)](x, x.cuda(), 3.0, 300, 128)
    assert scaled(x.cuda(), 3.0).sum().item() == 900


def test_an_overrun_from_a_view_into_its_storage_is_found():
    x, y = torch.ones(300, device="cuda"), torch.zeros(400, device="cuda")
    with pytest.raises(cuore.KernelCheckError) as caught, cuore.check():
        scale[(3,)](x, y[4:296], 3.0, 300, 128)
    (finding,) = caught.value.findings
    assert (finding.kind, finding.file) == ("out-of-bounds", __file__)
    assert "index 292 of argument target (292 elements of 4 bytes)" in str(finding)
    assert "tl.store(target + i" in str(finding)


def test_counters_and_traces_name_the_python_line():
    x = torch.arange(1028.0, device="cuda")
    with cuore.profiler.counters() as report:
        scale[(1,)](x[4:], torch.empty_like(x), 3.0, 1024, 512)
    with cuore.trace(thread=1) as traced:
        scale[(1,)](x[4:], torch.empty_like(x), 3.0, 1024, 512)
    (line,) = (each for each in report.launches[0].lines if each.accesses)
    assert (line.file, line.text[:19]) == (__file__, "tl.store(target + i")
    assert (line.counters["global_load_sectors"], line.counters["global_store_sectors"]) == (4 * 17, 4 * 16)
    assert [str(each) for each in traced.launches[0].lines[-1].accesses] == [
        "load   global source[4] = 8.0, 9.0, 10.0, 11.0",
        "store  global target[4] = 24.0, 27.0, 30.0, 33.0",
    ]


def test_autotuning_takes_the_first_configuration_that_fits(monkeypatch):
    @triton.autotune(
        [triton.Config({"block": size}) for size in (16, 64, 128)], key=["count"], reset_to_zero=["total"]
    )
    @triton.jit
    def add_up(total, values, count, block: tl.constexpr):
        tl.static_assert(block > 16)
        i = tl.program_id(0) * block + tl.arange(0, block)
        tl.atomic_add(total, tl.sum(tl.load(values + i, mask=i < count, other=0)))

    tried = set()

    def run(count):
        def grid(meta):
            tried.add(meta["block"])
            return (triton.cdiv(count, meta["block"]),)

        total = torch.zeros(1, dtype=torch.int64, device="cuda")
        add_up[grid](total, torch.arange(count, device="cuda"), count)
        assert total.item() == count * (count - 1) // 2

    run(1000)
    assert tried == {64}
    monkeypatch.setenv("CUORE_TRITON_AUTOTUNE", "all")
    run(1001)
    assert tried == {64, 128}


def test_a_dot_with_a_tuple_and_typed_numbers():
    @triton.jit
    def multiply(operands, out, gain: tl.float64, negate):
        at = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)
        product = tl.dot(tl.load(operands[0] + at), tl.load(operands[1] + at)) * gain
        tl.store(out + at, tl.where(negate, -product, product))

    a, b = torch.randint(-4, 5, (2, 64, 64), device="cuda").bfloat16()
    out = torch.empty(64, 64, device="cuda")
    compiled = multiply[(1,)]((a, b), out, 0.5, True)
    assert "wgmma" in compiled.asm["ptx"]
    assert torch.equal(out, a.float() @ b.float() * -0.5)


def test_stores_reach_tensors_whose_addresses_are_in_a_table():
    @triton.jit
    def number(table):
        tl.store(tl.load(table + tl.program_id(0)).to(tl.pointer_type(tl.float32)), tl.program_id(0) + 1.0)

    tensors = [torch.zeros(1, device="cuda") for _ in range(3)]
    number[(3,)](torch.tensor([each.data_ptr() for each in tensors], device="cuda"))
    assert torch.cat(tensors).tolist() == [1, 2, 3]


def test_printing_and_asserting(capfd):
    @triton.jit(debug=True)
    def report(value):
        tl.device_print("value", value)
        tl.device_assert(value < 5, "too large")

    report[(1,)](3, num_warps=1)
    assert "value: 3" in capfd.readouterr().out
    with pytest.raises(cuore.KernelFaultError, match="too large"):
        report[(1,)](7, num_warps=1)


def test_compiled_code_has_keys_that_a_gpu_does_not_use():
    from triton.backends.nvidia.compiler import CUDABackend

    backend = CUDABackend(triton.runtime.driver.active.get_current_target())
    assert backend.hash() != CUDABackend.hash.__wrapped__(backend)


def test_tensor_descriptors_of_the_host_and_of_the_kernel():
    from triton.tools.tensor_descriptor import TensorDescriptor

    @triton.jit
    def double(source, out, rows):
        target = tl.make_tensor_descriptor(out, [rows, 32], [32, 1], [16, 32])
        at = [tl.program_id(0) * 16, 0]
        target.store(at, 2 * source.load(at))

    x, out = torch.randn(40, 32, device="cuda"), torch.zeros(48, 32, device="cuda")
    triton.set_allocator(lambda size, alignment, stream: torch.empty(size, dtype=torch.int8, device="cuda"))
    double[(3,)](TensorDescriptor.from_tensor(x, [16, 32]), out, 40)
    assert torch.equal(out, torch.cat([2 * x, x.new_zeros(8, 32)]))

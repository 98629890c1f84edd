"""`mma.sync` and `wmma` give Hopper's bits."""

import re
from fractions import Fraction

import numpy as np
import pytest

from .kernels import copy_words, group, kernel, load, page_aligned, store
from .matrices import (
    accumulator_places,
    assert_same,
    bits_of,
    decode,
    encode,
    factor_places,
    pack,
    product,
    random_matrices,
    sparsify,
    to_registers,
)


def parse(form):
    kinds = re.findall(r"\.(b?f\d+|tf32|e\dm\d|[sub]\d+)\b", form)
    mode = next((word for word in ("satfinite", "xor") if word in form), "")
    return *map(int, re.search(r"m(\d+)n(\d+)k(\d+)", form).groups()), kinds, mode


def run_mma(form, a, b, c, results=None, selector=None):
    """With a `selector`, A is sparse and its last register is the metadata."""
    bits, counts = 8 * a.shape[-1], [registers.shape[1] for registers in (a, b, c)]
    d = np.zeros((len(c), results or counts[2], *c.shape[2:]), "u1")
    loads = (load(name, count, f"in_{name}", bits=bits) for name, count in zip("abc", counts, strict=True))
    operands = ", ".join(map(group, "dabc", [d.shape[1], *counts]))
    opcode = "mma" if selector is None else "mma.sp::ordered_metadata"
    if selector is not None:
        operands = f"{operands.replace(f', a{counts[0] - 1}', '')}, a{counts[0] - 1}, {selector}"
    body = f"""{" ".join(loads)} .reg .b{bits} d<8>;
        {opcode}.sync.aligned.{form} {operands}; {store("d", d.shape[1], "out", bits=bits)}"""
    kernel(body, "in_a in_b in_c out")[len(a), 32](a, b, c, d)
    return d


def check_mma(form, a, b, c, expected, metadata=None, selector=None):
    m, n, k, kinds, _ = parse(form)
    places = accumulator_places(m, n)
    a_registers = to_registers(kinds[1], a, *factor_places(kinds[1], m, a.shape[2]))
    actual = run_mma(
        form,
        a_registers if metadata is None else np.hstack([a_registers, metadata]),
        to_registers(kinds[2], b, *factor_places(kinds[2], n, k)),
        to_registers(kinds[3], c, *places),
        selector=selector,
    )
    assert_same(kinds[0], actual, to_registers(kinds[0], expected, *places))


def operands_of(m, n, k, kinds):
    rng = np.random.default_rng(m + n + k)
    sizes = (m, k), (n, k), (m, n)
    return [random_matrices(rng, kind, *size) for kind, size in zip(kinds[1:], sizes, strict=True)]


@pytest.mark.parametrize(
    "form",
    [
        "m16n8k16.row.col.f32.f16.f16.f32",
        "m16n8k16.row.col.f16.f16.f16.f16",
        "m16n8k8.row.col.f32.f16.f16.f32",
        "m16n8k16.row.col.f32.bf16.bf16.f32",
        "m16n8k8.row.col.f32.tf32.tf32.f32",
        "m16n8k4.row.col.f32.tf32.tf32.f32",
        "m8n8k16.row.col.s32.u8.s8.s32",
        "m16n8k16.row.col.s32.u8.u8.s32",
        "m16n8k32.row.col.satfinite.s32.s8.u8.s32",
        "m8n8k32.row.col.s32.s4.u4.s32",
        "m16n8k64.row.col.s32.s4.s4.s32",
        "m8n8k128.row.col.s32.b1.b1.s32.xor.popc",
        "m16n8k256.row.col.s32.b1.b1.s32.and.popc",
    ],
)
def test_mma(device, form):
    m, n, k, kinds, mode = parse(form)
    a, b, c = operands_of(m, n, k, kinds)
    check_mma(form, a, b, c, product(kinds[:3], a, b, c, mode))


@pytest.mark.parametrize("form", ["m16n8k32.row.col.f32.e4m3.e5m2.f32", "m16n8k16.row.col.f16.e5m2.e4m3.f16"])
def test_mma_takes_fp8_as_two_products_of_halves(device, form):
    m, n, k, kinds, _ = parse(form)
    a, b, c = operands_of(m, n, k, kinds)
    check_mma(form, a, b, c, product_in_halves(kinds, a, b, c, np.arange(k) % 4 < 2))


def product_in_halves(kinds, a, b, c, first):
    wide_a, wide_b = encode("f16", decode(kinds[1], a)), encode("f16", decode(kinds[2], b))
    sums = np.zeros_like(c)
    for half in (first, ~first):
        sums = product((kinds[0], "f16", "f16"), wide_a[..., half], wide_b[..., half], sums)
    with np.errstate(all="ignore"):
        return encode(kinds[0], decode(kinds[0], sums) + decode(kinds[0], c))


@pytest.mark.parametrize(
    ("form", "selector"),
    [
        ("m16n8k16.row.col.f16.f16.f16.f16", 3),
        ("m16n8k32.row.col.f32.bf16.bf16.f32", 1),
        ("m16n8k16.row.col.f32.tf32.tf32.f32", 0),
        ("m16n8k32.row.col.s32.s8.u8.s32", 1),
        ("m16n8k128.row.col.s32.u4.s4.s32", 0),
        ("m16n8k64.row.col.f32.e4m3.e4m3.f32", 0),
    ],
)
def test_sparse_mma(device, form, selector):
    m, n, k, kinds, _ = parse(form)
    a, b, c = (matrices[:3] for matrices in operands_of(m, n, k, kinds))
    dense, stored, metadata = sparsify(kinds[1], a, selector)
    if bits_of(kinds[1]) == 8 and kinds[0] == "f32":
        expected = product_in_halves(kinds, dense, b, c, np.arange(k) % 8 < 4)
    else:
        expected = product(kinds[:3], dense, b, c)
    check_mma(form, stored, b, c, expected, metadata, selector)


@pytest.mark.parametrize(
    "form",
    [
        "m16n8k16.row.col.f32.f16.f16.f32",
        "m16n8k16.row.col.f32.tf32.tf32.f32",
        "m16n8k64.row.col.f32.e5m2.e5m2.f32",
    ],
)
def test_an_infinity_in_b_meets_only_the_elements_that_a_sparse_a_stores(device, form):
    m, n, k, kinds, _ = parse(form)
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-1, 3, (1, size, k)).astype("f8") for size in (m, n))
    b[0, range(n // 2), range(n // 2)] = np.inf
    _, stored, metadata = sparsify(kinds[1], encode(kinds[1], a), 0)
    present = sparsify(kinds[1], np.ones(a.shape, "u1"), 0)[0]
    with np.errstate(invalid="ignore"):
        expected = np.where(present[:, :, None], a[:, :, None] * b[:, None], 0).sum(-1)
    assert all(test(expected[0, :, : n // 2]).any() for test in (np.isfinite, np.isinf, np.isnan))
    c = encode("f32", np.zeros((1, m, n)))
    check_mma(form, stored, encode(kinds[2], b), c, encode("f32", expected), metadata, 0)


@pytest.mark.parametrize("shape", ["m8n8k4.row.col", "m16n8k4.row.col.rz", "m16n8k16.row.col"])
def test_mma_of_doubles_is_a_chain_of_fused_multiply_adds(device, shape):
    form = f"{shape}.f64.f64.f64.f64"
    a, b, c = (matrices[:2] for matrices in operands_of(*parse(form)[:4]))
    expected = c.view("f8").copy()
    for matrix, row, column in np.ndindex(c.shape):
        total = expected[matrix, row, column]
        for x, y in zip(a.view("f8")[matrix, row], b.view("f8")[matrix, column], strict=True):
            exact = Fraction(x) * Fraction(y) + Fraction(total)
            total = float(exact)
            if "rz" in form and abs(Fraction(total)) > abs(exact):
                total = np.nextafter(total, 0)
        expected[matrix, row, column] = total
    check_mma(form, a, b, c, expected.view("u8"))


@pytest.mark.parametrize(
    "form", ["row.col.f32.f16.f16.f32", "col.row.f16.f16.f16.f16", "row.row.f32.f16.f16.f16"]
)
def test_mma_by_quad_pairs(device, form):
    a_layout, b_layout, d_kind, _, _, c_kind = form.split(".")
    rng = np.random.default_rng(0)
    a, b, c = (rng.integers(-9, 9, (4, 8, size)) for size in (4, 4, 8))

    def registers(kind, matrices, place):
        lane, i = np.indices((32, matrices.shape[2]))
        row, column = place(lane, i)
        stacked = encode(kind, matrices).reshape(1, 32, -1)
        return to_registers(kind, stacked, lane // 4 % 4 * 8 + lane // 16 * 4 + row, column)

    along, across = (lambda lane, i: (lane % 4, i)), (lambda lane, i: (i, lane % 4))
    sums = {"f16": along, "f32": lambda lane, i: ((lane & 1) + (i & 2), (i & 4) + (lane & 2) + (i & 1))}
    expected = registers(d_kind, a @ b.swapaxes(1, 2) + c, sums[d_kind])
    actual = run_mma(
        f"m8n8k4.{form}",
        registers("f16", a, along if a_layout == "row" else across),
        registers("f16", b, along if b_layout == "col" else across),
        registers(c_kind, c, sums[c_kind]),
        expected.shape[1],
    )
    assert_same(d_kind, actual, expected)


def fragment_size(matrix, kind, rows, columns):
    return 8 if kind == "f16" and matrix in "ab" else rows * columns * min(bits_of(kind), 32) // 1024


@pytest.mark.parametrize(
    ("form", "accumulator_layout"),
    [
        ("row.col.m16n16k16.f32.f32", "row"),
        ("col.row.m16n16k16.f16.f16", "col"),
        ("row.row.m32n8k16.f16.f32", "col"),
        ("col.col.m8n32k16.f32.f16", "row"),
        ("row.row.m8n32k16.f32.bf16.bf16.f32", "col"),
        ("col.row.m16n16k8.f32.tf32.tf32.f32", "row"),
        ("row.row.m32n8k16.s32.s8.s8.s32.satfinite", "row"),
        ("col.col.m16n16k16.s32.u8.u8.s32", "col"),
        ("col.row.m8n32k16.s32.s8.s8.s32", "row"),
        ("row.col.m8n8k32.s32.s4.s4.s32", "col"),
        ("xor.popc.row.col.m8n8k128.s32.b1.b1.s32", "row"),
        ("col.row.m8n8k4.f64.f64.f64.f64", "col"),
    ],
)
def test_wmma(device, form, accumulator_layout):
    """A comes from shared memory and B from a generic address. Rows are padded to 128 bytes."""
    m, n, k, kinds, mode = parse(form)
    kinds = kinds if len(kinds) == 4 else [kinds[0], "f16", "f16", kinds[1]]
    a, b, c = (matrices[1:2] for matrices in operands_of(m, n, k, kinds))
    if kinds[0] == "f64":
        a, b, c = (encode("f64", np.rint(decode("f64", matrices) * 99)) for matrices in (a, b, c))
    wide = kinds[0] if kinds[0] == kinds[3] else "f32"
    expected = encode(wide, decode(kinds[3], c))
    for step in np.split(np.arange(k), 2 if "tf32" in form else 1):
        expected = product((wide, *kinds[1:3]), a[..., step], b[..., step], expected, mode)
    expected = encode(kinds[0], decode(wide, expected))

    layouts = [*re.findall("row|col", form), accumulator_layout, accumulator_layout]
    memory, counts, transfers = np.zeros((5, 32, 128), "u1"), {}, []
    matrices = a[0], b[0].T, c[0], expected[0]
    for index, (name, kind, matrix) in enumerate(zip("abcd", kinds[1:] + kinds[:1], matrices, strict=True)):
        lines = pack(kind, matrix if layouts[index] == "row" else matrix.T)
        memory[index, : len(lines), : lines.shape[1]] = lines
        counts[name] = fragment_size(name, kind, *matrix.shape)
        space, address = [(".shared", "tile"), ("", "in+4096"), (".global", "in+8192"), ("", "in+16384")][
            index
        ]
        operands = [group(name, counts[name]), f"[{address}]"][:: -1 if name == "d" else 1]
        transfers.append(
            f"wmma.{'store' if name == 'd' else 'load'}.{name}.sync.aligned.{layouts[index]}.m{m}n{n}k{k}"
            f"{space}.{kind} {', '.join(operands)}, {1024 // bits_of(kind)};"
        )
    operation = re.sub(r"^(xor\.popc\.)?", r"wmma.mma.\1sync.aligned.", form)
    body = f""".shared .align 128 .b8 tile[4096]; .reg .b{max(bits_of(kinds[0]), 32)} a<8>, b<8>, c<8>, d<8>;
        cvta.shared.u64 x1, tile; {copy_words("x1", "in", 1024, 32)}
        {" ".join(transfers[:3])}
        {operation} {", ".join(group(name, counts[name]) for name in "dabc")};
        {transfers[3]}"""
    kernel(body, "in")[1, 32](aligned := page_aligned(memory))
    assert_same(kinds[0], aligned[4:], memory[3:4])


@pytest.mark.parametrize(
    ("form", "tiles"),
    [
        ("c.row.m16n16k16.f32", lambda matrix: np.hsplit(matrix, 2)),
        ("c.col.m32n8k16.f16", lambda matrix: np.vsplit(matrix, 2)),
        ("c.row.m8n32k16.s32", lambda matrix: np.vsplit(matrix.T, 2)),
        ("a.col.m16n16k16.f16", lambda matrix: [matrix] * 2),
        ("b.row.m16n16k8.tf32", lambda matrix: np.vsplit(matrix.T, 2)),
        ("b.row.m8n32k16.bf16", lambda matrix: np.vsplit(matrix.T, 2)),
    ],
)
def test_wmma_fragments_are_the_registers_of_mma_tiles(device, form, tiles):
    (m, n, k, (kind,), _), (name, layout, shape, _) = parse(form), form.split(".")
    extent = {"a": (m, k), "b": (k, n), "c": (m, n)}[name]
    matrix = random_matrices(np.random.default_rng(0), kind, *extent)[0]
    parts = np.stack(tiles(matrix))
    places = accumulator_places(16, 8) if name == "c" else factor_places(kind, *parts.shape[1:])
    expected = to_registers(kind, parts, *places).reshape(-1, 32, 4)
    count, actual = len(expected), np.zeros_like(expected)
    body = f""".reg .b32 f<8>;
        wmma.load.{name}.sync.aligned.{layout}.{shape}.{kind} {group("f", count)}, [in];
        {store("f", count, "out")}"""
    kernel(body)[1, 32](page_aligned(matrix if layout == "row" else matrix.T), actual)
    np.testing.assert_array_equal(actual, expected)

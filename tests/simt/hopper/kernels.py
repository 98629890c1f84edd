"""Kernels written as PTX."""

import numpy as np

import cuore

SYNC_CLUSTER = "barrier.cluster.arrive; barrier.cluster.wait;"


def kernel(body, parameters="in out", *, before=""):
    """The body finds each pointer in a register of its name, and its thread's index in `tid`."""
    names = parameters.split()
    text = f""".version 8.7
    .target sm_90a
    .address_size 64
    {before}
    .visible .entry k({", ".join(f".param .u64 {name}_" for name in names)}) {{
        .reg .b64 {", ".join(names)}, x<8>;
        .reg .b32 tid, r<8>;
        .reg .pred p<4>;
        {"".join(f"ld.param.u64 {name}, [{name}_];" for name in names)}
        mov.u32 tid, %tid.x;
        {body}
    }}"""
    return cuore.ObjectCode.from_ptx(text.encode()).get_kernel("k")


def group(name, count):
    return "{" + ", ".join(f"{name}{index}" for index in range(count)) + "}"


def load(name, count, pointer, threads=32, bits=32):
    """Declares registers, and loads them from an array indexed by block, register and thread."""
    loads = (f"ld.global.b{bits} {name}{i}, [x0+{i * threads * bits // 8}];" for i in range(count))
    return f".reg .b{bits} {name}<{count}>; {_own(pointer, count, threads, bits)} {' '.join(loads)}"


def store(name, count, pointer, threads=32, bits=32):
    stores = (f"st.global.b{bits} [x0+{i * threads * bits // 8}], {name}{i};" for i in range(count))
    return f"{_own(pointer, count, threads, bits)} {' '.join(stores)}"


def _own(pointer, count, threads, bits):
    index = f"mov.u32 r0, %ctaid.x; mad.lo.u32 r0, r0, {count * threads}, tid;"
    return f"{index} mad.wide.u32 x0, r0, {bits // 8}, {pointer};"


def copy_words(target, source, count, threads):
    """Between generic addresses, by the whole block, with a barrier on either side."""
    return f"""{{
        barrier.sync 0;
        mov.u32 r0, tid;
    next:
        setp.ge.u32 p0, r0, {count};
        @p0 bra done;
        mad.wide.u32 x0, r0, 4, {source}; ld.b32 r1, [x0];
        mad.wide.u32 x0, r0, 4, {target}; st.b32 [x0], r1;
        add.u32 r0, r0, {threads};
        bra next;
    done:
        fence.proxy.async;
        barrier.sync 0;
    }}"""


def launch_cluster(code, blocks, threads, *arrays):
    """Runs one cluster."""
    stream = cuore.Device().default_stream
    cuore.launch(stream, cuore.LaunchConfig(grid=1, cluster=blocks, block=threads), code, *arrays)
    stream.sync()


def wait(barrier, parity):
    """Gives up in the end, so that a mistake shows as a wrong result and not as a hang."""
    return f"""{{
        .reg .b32 turns; .reg .pred again;
        mov.u32 turns, 0;
    test:
        mbarrier.try_wait.parity.acquire.cluster.shared.b64 again, [{barrier}], {parity}, 1000;
        add.u32 turns, turns, 1;
        setp.lt.and.u32 again, turns, 100000, !again;
        @again bra test;
    }}"""


def random_words(count, seed=0):
    return page_aligned(np.random.default_rng(seed).integers(0, 1 << 32, count, dtype="u4"))


def page_aligned(array):
    spare = np.empty(array.nbytes + 4096, "u1")
    start = -spare.ctypes.data % 4096
    copy = spare[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy

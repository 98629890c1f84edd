"""Threads that wait for each other finish, as on Volta and later, however few host threads run them."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import cuore

LOCK = """
__global__ void add_under_lock(int* lock, volatile int* total) {
    while (atomicCAS(lock, 0, 1) != 0) {}
    __threadfence();
    *total = *total + 1;
    __threadfence();
    atomicExch(lock, 0);
}"""


def test_a_lock_contended_within_and_between_warps(device):
    lock, total = np.zeros(1, "i4"), np.zeros(1, "i4")
    cuore.compile(LOCK).add_under_lock[6, 80](lock, total)
    assert total[0] == 6 * 80


def test_threads_take_turns_from_last_to_first(device):
    module = cuore.compile("""
    __global__ void relay(int* order) {
        __shared__ volatile int turn;
        if (threadIdx.x == 0) turn = blockDim.x - 1;
        __syncthreads();
        while (turn != threadIdx.x) {}
        order[threadIdx.x] = atomicAdd(order + blockDim.x, 1);
        __threadfence();
        turn = threadIdx.x - 1;
    }""")
    order = np.zeros(71, "i4")
    module.relay[1, 70](order)
    assert order[:70].tolist() == list(range(69, -1, -1))


def test_blocks_look_back_at_their_predecessors(device):
    module = cuore.compile("""
    __global__ void scan(volatile int* sums) {
        __shared__ int before;
        if (threadIdx.x == 0) {
            before = 0;
            if (blockIdx.x > 0) while ((before = sums[blockIdx.x - 1]) == 0) {}
        }
        __syncthreads();
        if (threadIdx.x == blockDim.x - 1) sums[blockIdx.x] = before + blockIdx.x + 1;
    }""")
    sums = np.zeros(3000, "i4")
    module.scan[3000, 64](sums)
    np.testing.assert_array_equal(sums, np.arange(1, 3001).cumsum())


def test_the_first_block_waits_for_all_the_others(device):
    module = cuore.compile("""
    __global__ void gather(int* done, int* seen) {
        if (blockIdx.x != 0) {
            if (threadIdx.x == 0) atomicAdd(done, 1);
            return;
        }
        __shared__ int count;
        do {
            __syncthreads();
            if (threadIdx.x == 0) count = *(volatile int*)done;
            __syncthreads();
        } while (count < gridDim.x - 1);
        seen[threadIdx.x] = count;
    }""")
    done, seen = np.zeros(1, "i4"), np.zeros(64, "i4")
    module.gather[40, 64](done, seen)
    assert (seen == 39).all()


def test_grid_sync(device):
    module = cuore.compile("""
    #include <cooperative_groups.h>
    __global__ void rotate(int* values, int steps) {
        auto grid = cooperative_groups::this_grid();
        int i = grid.thread_rank(), n = grid.size();
        for (int step = 0; step < steps; ++step) {
            int next = values[(i + 100) % n];
            grid.sync();
            values[i] = next;
            grid.sync();
        }
    }""")
    values = np.arange(64 * 64, dtype="i4")
    config = cuore.LaunchConfig(grid=64, block=64, is_cooperative=True)
    cuore.launch(device.default_stream, config, module.rotate, values, 5)
    np.testing.assert_array_equal(values, np.roll(np.arange(64 * 64), -500))


def test_a_producer_and_a_consumer_meet_at_named_barriers(device):
    module = cuore.compile("""
    __global__ void pipe(int* sums) {
        __shared__ int slot[32];
        int lane = threadIdx.x % 32, sum = 0;
        for (int i = 0; i < 10; ++i) {
            if (threadIdx.x >= 32) {
                slot[lane] = i * lane;
                asm volatile("bar.arrive 1, 64;" ::: "memory");
                asm volatile("bar.sync 2, 64;" ::: "memory");
            } else {
                asm volatile("bar.sync 1, 64;" ::: "memory");
                sum += slot[lane];
                asm volatile("bar.arrive 2, 64;" ::: "memory");
            }
        }
        if (threadIdx.x < 32) sums[lane] = sum;
    }""")
    sums = np.zeros(32, "i4")
    module.pipe[1, 64](sums)
    np.testing.assert_array_equal(sums, 45 * np.arange(32))


def test_shuffles_in_different_branches_meet(device):
    module = cuore.compile("""
    __global__ void swap(int* odd, int* even) {
        int lane = threadIdx.x;
        if (lane % 2) odd[lane / 2] = __shfl_xor_sync(~0u, lane * 10, 1);
        else atomicAdd(even + lane / 2, __shfl_xor_sync(~0u, lane + 100, 1));
    }""")
    odd, even = np.zeros(16, "i4"), np.zeros(16, "i4")
    module.swap[1, 32](odd, even)
    np.testing.assert_array_equal(odd, np.arange(0, 32, 2) + 100)
    np.testing.assert_array_equal(even, np.arange(1, 32, 2) * 10)


def test_launches_from_several_threads_all_finish(device):
    kernel = cuore.compile(LOCK).add_under_lock

    def count(_):
        device.set_current()
        lock, total = np.zeros(1, "i4"), np.zeros(1, "i4")
        kernel[8, 32, device.create_stream()](lock, total)
        return total[0]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(count, range(8))) == [8 * 32] * 8


RENDEZVOUS = '''
import numpy as np, cuore
module = cuore.compile("""
__global__ void meet(int* arrived, int* seen) {
    if (threadIdx.x == 0) atomicAdd(arrived, 1);
    while (*(volatile int*)arrived < gridDim.x) {}
    seen[blockIdx.x] = *(volatile int*)arrived;
}""")
arrived, seen = np.zeros(1, "i4"), np.zeros(512, "i4")
module.meet[512, 64](arrived, seen)
assert (seen == 512).all()
'''


@pytest.mark.parametrize("threads", [1, 7])
def test_a_full_cpu_device_is_resident_at_once(threads):
    environment = {**os.environ, "CUORE_BACKEND": "cpu", "CUORE_CPU_THREADS": str(threads)}
    subprocess.run([sys.executable, "-c", RENDEZVOUS], env=environment, check=True, timeout=60)


@pytest.mark.parametrize("pause", ["__threadfence()", "__threadfence_block()", "__syncwarp()"])
def test_a_flag_is_awaited_with_plain_loads_and_a_fence(cpu, pause):
    kernel = cuore.compile(f"""
        __global__ void k(int* out) {{
            __shared__ int flag;
            if (threadIdx.x == 0) flag = 0;
            __syncthreads();
            if (threadIdx.x < 32) while (!flag) {pause};
            else if (threadIdx.x == 63) flag = out[0];
            if (threadIdx.x == 0) out[1] = flag;
        }}""").k
    out = np.array([7, 0], "i4")
    kernel[1, 64](out)
    assert out[1] == 7


def test_lanes_that_read_different_values_under_a_lock_join_again_for_a_matrix_instruction(device):
    kernel = cuore.compile("""
        __global__ void k(int* lock, volatile int* count, int* tickets) {
            while (atomicCAS(lock, 0, 1) != 0) {}
            __threadfence();
            int ticket = *count, moved = 0;
            *count = ticket + 1;
            __threadfence();
            atomicExch(lock, 0);
            __syncwarp();
            asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(moved));
            tickets[threadIdx.x] = ticket + moved;
        }""").k
    tickets = np.zeros(64, "i4")
    kernel[1, 64](np.zeros(1, "i4"), np.zeros(1, "i4"), tickets)
    assert sorted(tickets) == list(range(64))


def test_barriers_count_threads_wherever_they_wait_and_not_those_that_left(cpu):
    kernel = cuore.compile("""
        __global__ void k(int* out) {
            __shared__ int box[80];
            int t = threadIdx.x, total = 0;
            for (int round = 0; round < 4; ++round) {
                if (t % 5 == round) return;
                if ((t + round) % 3) {
                    box[t] = t + round;
                    asm volatile("barrier.sync 0; // one arm" ::: "memory");
                } else {
                    box[t] = -t;
                    asm volatile("barrier.sync 0; // the other" ::: "memory");
                }
                total += box[79 - t / 5 * 5];
                total += 1000 * __syncthreads_count(1);
                out[t] = total;
            }
        }""").k
    out, t = np.zeros(80, "i4"), np.arange(80)
    kernel[1, 80](out)
    read = 79 - t // 5 * 5
    gains = [np.where((read + turn) % 3, read + turn, -read) + 16000 * (4 - turn) for turn in range(4)]
    assert out.tolist() == sum(gain * (t % 5 > turn) for turn, gain in enumerate(gains)).tolist()


# Block 0 polls in a loop that also waits in some other way on every turn.
WAITING_LOOPS = [
    "do { __syncthreads(); if (t == 0) s = *done; __syncthreads(); } while (s < 9);",
    "do { __syncthreads(); if (t == 0) out[1] = *done; __syncthreads(); } while (out[1] < 9);",
    "while (__syncthreads_or(*done < 9)) {}",
    'while (*done < 9) asm volatile("bar.arrive 1, 32;");',
    "if (t & 1) { while (__any_sync(~0u, *done < 9)) s = 0; } else { while (__any_sync(~0u, *done < 9)) {} }",
]


def test_one_thread_leaves_a_polling_block_however_else_it_waits(run_python):
    source = """__global__ void k(volatile int* done, int* out) {
        __shared__ volatile int s;
        int t = threadIdx.x;
        if (blockIdx.x) { if (t == 0) atomicAdd((int*)done, 1); return; }
        LOOP
        out[0] = *done;
    }"""
    program = f"""
        import numpy as np, cuore
        for loop in {WAITING_LOOPS}:
            out = np.zeros(2, "i4")
            cuore.compile({source!r}.replace("LOOP", loop)).k[10, 64](np.zeros(1, "i4"), out)
            print(out[0])
        """
    assert run_python(program, CUORE_BACKEND="cpu", CUORE_CPU_THREADS="1").split() == ["9"] * 5

"""The ways in which programs written for cuda.core share memory and streams with CuPy and PyTorch."""

import numpy as np
import pytest


@pytest.fixture(params=["bench", "old_bench"])
def either(request, backend):
    if backend != "gpu":
        pytest.skip("these libraries need a GPU")
    return request.getfixturevalue(request.param)


def test_cupy_works_on_our_stream(either):
    cupy = pytest.importorskip("cupy")
    kernel = either.add
    with cupy.cuda.ExternalStream(int(either.stream.handle)):
        array = cupy.arange(64, dtype=np.int32)
        either.launch(kernel, array.data.ptr, cupy.int32(1), block=64)
        assert (array * 2).get().tolist() == list(range(2, 130, 2))


def test_cupy_takes_a_buffer(either):
    cupy = pytest.importorskip("cupy")
    assert cupy.from_dlpack(either.upload([4, 5])).view(np.int32).tolist() == [4, 5]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_view_of_a_cupy_array(either):
    array = pytest.importorskip("cupy").zeros((4, 6), np.float32)[:, ::2]
    view = either.api.utils.StridedMemoryView(array, int(either.stream.handle))
    assert (view.ptr, view.shape, view.strides, view.dtype) == (array.data.ptr, (4, 3), (6, 2), np.float32)
    assert (view.device_id, view.is_device_accessible, view.readonly) == (0, True, False)


def test_we_work_on_pytorchs_stream(either):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("needs PyTorch with CUDA")
    kernel, side = either.add, torch.cuda.Stream()

    class Wrapper:
        def __cuda_stream__(self):
            return 0, side.cuda_stream

    with torch.cuda.stream(side):
        tensor = torch.ones(32, dtype=torch.int32, device="cuda")
        either.launch(kernel, tensor.data_ptr(), 2, block=32, on=either.device.create_stream(Wrapper()))
        assert tensor.sum().item() == 96

import pytest

from cuore.compiler.cxx.headers import find_installations, select_include_paths, wheel_for
from cuore.compiler.libraries import choose_wheel


def install(folder, version=None, others=()):
    folder.mkdir(parents=True)
    if version:
        (folder / "cuda_runtime_api.h").write_text(f"#define CUDART_VERSION  {version}\n")
    for name in others:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return folder


def test_headers_match_the_compiler(tmp_path):
    trees = {version: install(tmp_path / str(version), version) for version in (13050, 12090, 12040)}
    installations = [[tree] for tree in trees.values()]
    assert select_include_paths((13, 0), installations) == [trees[13050]]
    assert select_include_paths((12, 9), installations) == [trees[12090]]
    assert select_include_paths((12, 8), installations) == [trees[12040]]
    assert select_include_paths((11, 8), installations) == []


def test_a_toolkit_supplies_what_the_wheels_lack(tmp_path):
    wheel = install(tmp_path / "wheel", 13000)
    toolkit = install(tmp_path / "toolkit", 13000, ["crt/host_defines.h", "cccl/cuda/std/version"])
    assert select_include_paths((13, 0), [[wheel], [toolkit]]) == [wheel, toolkit, toolkit / "cccl"]


def test_cuda_12_wheels_are_found_beside_their_compiler(tmp_path):
    runtime = install(tmp_path / "nvidia/cuda_runtime/include", 12080)
    cccl = install(tmp_path / "nvidia/cuda_cccl/include", others=["cuda/std/version"])
    installations = find_installations(tmp_path / "nvidia/cuda_nvrtc/lib/libnvrtc.so.12")
    assert {runtime, cccl} <= set(select_include_paths((12, 8), installations))


def test_a_missing_header_is_traced_to_its_package():
    assert wheel_for("cub/cub.cuh", 13) == "nvidia-cuda-cccl"
    assert wheel_for("crt/mma.h", 12) == "nvidia-cuda-nvcc-cu12"
    assert wheel_for("mine.h", 13) is None


@pytest.mark.skip_on("windows", reason="has Linux's file names")
def test_the_compiler_and_the_linker_come_from_one_major_version(tmp_path):
    new = install(tmp_path / "nvidia/cu13/lib", others=["libnvrtc.so.13", "libnvJitLink.so.13"])
    install(tmp_path / "nvidia/cuda_nvrtc/lib", others=["libnvrtc.so.12", "libnvrtc-builtins.so.12.9"])
    install(tmp_path / "nvidia/nvjitlink/lib", others=["libnvJitLink.so.12"])
    for major in (12, 13):
        chosen = [choose_wheel(name, major, [tmp_path]).name for name in ("nvrtc", "nvJitLink")]
        assert chosen == [f"libnvrtc.so.{major}", f"libnvJitLink.so.{major}"]
    assert choose_wheel("nvrtc", 14, [tmp_path]).parent == new
    install(tmp_path / "nvidia/cu14/lib", others=["libnvvm.so.5"])
    assert choose_wheel("nvvm", 13, [tmp_path]) is None

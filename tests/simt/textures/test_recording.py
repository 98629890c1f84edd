"""Textures and surfaces give the bits that an H200 gave, and refuse what its driver refused."""

import json

import numpy as np
import pytest

import cuore

from . import replay
from .kernel import CUBE, GATHER, LAYERED, SURFACE

GROUPS = (
    "weights", "scaling", "formats", "blend", "half", "unit", "srgb", "wide", "odd", "level", "base",
    "trilinear", "cube", "address", "offset", "integer", "layers", "pitched", "linear", "gather", "mismatch",
    "query", "suld", "sust", "formatted", "sured",
)  # fmt: skip


def cases(*groups):
    index, arrays = replay.load()
    found = [case for case in index["cases"] if case["group"] in groups and "status" not in case]
    assert {case["group"] for case in found} == set(groups)
    return [(case, arrays) for case in found]


def check(device, case, arrays):
    results, contents = replay.run(device, case, arrays)
    np.testing.assert_array_equal(results, arrays[case["result"]], err_msg=str(case))
    assert contents is None or contents.tobytes() == arrays[case["after"]].tobytes(), case


@pytest.mark.parametrize("group", GROUPS)
def test_every_bit(device, group):
    for case, arrays in cases(group):
        check(device, case, arrays)


def test_the_sampler_of_each_instruction_set(cpu, isa):
    for case, arrays in cases("formats", "blend", "srgb", "wide", "odd", "trilinear", "cube", "address"):
        check(cpu, case, arrays)


def test_gradients_select_nearly_the_same_level(device):
    """Each level holds its own number. Without a blend between levels, a near miss can cost a whole one."""
    for case, arrays in cases("grad"):
        got, recorded = replay.run(device, case, arrays)[0], arrays[case["result"]]
        errors = abs(got.view("f4") - recorded.view("f4"))[:, 0]
        if "cube" in case["text"]:  # Many of these gradients reach across an edge.
            assert np.quantile(errors, 0.8) <= 2 / 256
            assert errors.max() < 1
        elif case["sampler"]["mip_linear"]:
            assert errors.max() <= 2 / 256, case
        else:
            assert np.count_nonzero(errors) <= 2, case


def test_queries_that_a_gpu_will_not_load_are_refused(cpu):
    index, arrays = replay.load()
    refused = {case["text"]: case for case in index["cases"] if "status" in case}
    assert len(refused) == 13
    for case in refused.values():
        with pytest.raises(cuore.UnsupportedError, match=case["text"].split(".")[1]):
            replay.run(cpu, case, arrays)


def is_beyond_the_api(resource, sampler):
    """Options cannot spell it, or cuda.core is stricter than the driver, or the CPU's heap less so."""
    (width, height, depth), flags = resource["extent"], resource.get("flags", 0)
    if resource["kind"] == "pitch2d" and (not height or resource["pitch"] < width):
        return True
    if flags & CUBE:
        is_odd = depth != 6 and not (flags & LAYERED and depth == 12)
    else:
        is_odd = not depth if flags & LAYERED else bool(depth and not height)
    is_odd |= bool(flags & GATHER) and resource["kind"] == "mipmap"
    is_odd |= sampler == "surface" and not flags & SURFACE
    return is_odd or not width or resource.get("levels") == 0 or resource.get("skew") == 256


def test_descriptors_get_the_driver_s_status(cpu):
    recorded = {key: status for key, status in replay.load()[0]["statuses"].items() if key.startswith("[")}
    statuses = {}
    for key in recorded:
        _, described, sampler = json.loads(key)
        if is_beyond_the_api(described, sampler):
            continue
        try:
            resource = replay.make_resource(cpu, **described)
            if sampler == "surface":
                cpu.create_surface_object(resource=resource)
            elif sampler is not None:
                replay.make_texture(cpu, resource, sampler)
            statuses[key] = 0
        except cuore.CUDAError as error:
            statuses[key] = error.code
    assert len(statuses) > 400
    assert statuses == {key: recorded[key] for key in statuses}


def test_the_limits_are_the_gpu_s(cpu):
    for attribute, value in replay.load()[0]["attributes"].items():
        name = attribute.removeprefix("CU_DEVICE_ATTRIBUTE_").lower()
        assert "_array_" in name or getattr(cpu.properties, name) == value

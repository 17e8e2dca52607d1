"""The prototypes and constants through which the driver is called, against NVIDIA's cuda.h."""

import ctypes
import re

import pytest

from tedsl.runtime.cuda.driver import CONSTANTS, PROTOTYPES
from tests.gpu.rig import toolkit

NUMBERS = {
    "int": ctypes.c_int,
    "unsigned int": ctypes.c_uint,
    "unsigned char": ctypes.c_ubyte,
    "size_t": ctypes.c_size_t,
    "CUdeviceptr": ctypes.c_uint64,
    "CUdevice": ctypes.c_int,
}


@pytest.fixture(scope="module")
def header():
    return re.sub(r"/\*.*?\*/", "", toolkit.header(), flags=re.S)


def as_ctypes(declared, header):
    declared = declared.replace("const ", "").strip()
    if declared in ("char *", "void *", "CUmemPoolProps *"):
        return ctypes.c_char_p if declared == "char *" else ctypes.c_void_p
    if declared.endswith("*"):
        return ctypes.POINTER(as_ctypes(declared[:-1], header))
    if re.search(rf"typedef struct \w+ \*{declared};", header):
        return ctypes.c_void_p
    return ctypes.c_int if f"}} {declared};" in header else NUMBERS[declared]


@pytest.mark.parametrize("symbol", PROTOTYPES)
def test_a_function_has_the_symbol_and_parameters_of_the_header(symbol, header):
    name = symbol.removesuffix("_v2")
    renamed = re.search(rf"#define {name} +(?:__CUDA_API_PT..\()?(\w+)", header)
    assert symbol == (renamed[1] if renamed else name)
    parameters = re.search(rf"CUresult CUDAAPI {name}\(([^)]*)\)", header)[1]
    types = [
        re.sub(r"\s*(\*+)\s*$", r" \1", re.sub(r"\w+\s*$", "", x)) for x in parameters.split(",")
    ]
    assert PROTOTYPES[symbol] == [as_ctypes(type, header) for type in types if type.strip()]


def test_constants_have_the_values_of_the_header(header):
    values = {}
    for members in re.findall(r"typedef enum \w* ?\{(.*?)\}", header, re.S):
        value = -1
        for name, given in re.findall(r"(\w+)\s*(?:=\s*(\d\w*)[^,]*|=[^,]*)?", members):
            values[name] = value = int(given.rstrip("ULul"), 0) if given else value + 1
    assert {name: values[name] for name in CONSTANTS} == CONSTANTS


def test_the_properties_of_a_pool_start_as_they_are_filled_in(header):
    fields = re.search(r"struct CUmemPoolProps_st \{(.*?)\}", header, re.S)[1]
    assert re.findall(r"(\w+)(?:\[\d+\])?;", fields)[:3] == ["allocType", "handleTypes", "location"]
    location = re.search(r"struct CUmemLocation_st \{(.*?)\}", header, re.S)[1]
    assert re.findall(r"(\w+);", location) == ["type", "id"]

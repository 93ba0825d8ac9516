"""Writes a small GGUF file with the `gguf` package, and the values that it gives each tensor, for tests/files/gguf.rs."""

from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Kind
from safetensors.numpy import save_file

SAMPLES = Path(__file__).resolve().parents[2] / "tests/files/samples"
# Where each format's block has an f16. Random bytes there would often be NaN.
HALVES = {
    Kind.Q4_1: [0, 2],
    Kind.Q5_0: [0],
    Kind.Q5_1: [0, 2],
    Kind.Q2_K: [80, 82],
    Kind.Q3_K: [108],
    Kind.Q4_K: [0, 2],
    Kind.Q5_K: [0, 2],
    Kind.Q6_K: [208],
    Kind.IQ4_NL: [0],
    Kind.IQ4_XS: [0],
}


def add_metadata(out: gguf.GGUFWriter) -> None:
    out.add_custom_alignment(64)
    out.add_uint8("u8", 255)
    out.add_int8("i8", -128)
    out.add_uint16("u16", 65535)
    out.add_int16("i16", -32768)
    out.add_uint32("u32", 2**32 - 1)
    out.add_int32("i32", -(2**31))
    out.add_uint64("u64", 2**64 - 1)
    out.add_int64("i64", -(2**63))
    out.add_float32("f32", 0.5)
    out.add_float64("f64", 0.1)
    out.add_bool("bool", True)
    out.add_array("words", ["a", "größe"])
    out.add_array("nested", [[1, 2], [3]])


def main() -> None:
    random, out = np.random.default_rng(0), gguf.GGUFWriter(SAMPLES / "blocks.gguf", "sample")
    add_metadata(out)
    # The second row has a block of zeros, and one whose scale is subnormal.
    source = random.standard_normal((2, 64), np.float32)
    source[1] *= np.repeat(np.array([0, 1e-4], np.float32), 32)
    expected = {}
    for kind in [Kind.F32, Kind.F16, Kind.BF16, Kind.Q8_0, Kind.Q4_0, *HALVES]:
        if kind in HALVES:
            stored = random.integers(0, 256, (2, gguf.GGML_QUANT_SIZES[kind][1]), np.uint8)
            for at in HALVES[kind]:
                stored[:, at : at + 2] = random.standard_normal((2, 1)).astype(np.float16).view(np.uint8)
        else:
            stored = gguf.quantize(source, kind)
        out.add_tensor(kind.name, stored, raw_dtype=kind)
        expected[kind.name] = gguf.dequantize(stored, kind)
    for dtype in [np.int8, np.int16, np.int32, np.int64, np.float64]:
        expected[dtype.__name__] = np.arange(-3, 3, dtype=dtype).reshape(1, 2, 3)
        out.add_tensor(dtype.__name__, expected[dtype.__name__])
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()
    save_file(expected, SAMPLES / "blocks-reference.safetensors")


if __name__ == "__main__":
    main()

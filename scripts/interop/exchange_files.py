"""Exchanges files with real PyTorch, NumPy and safetensors.

exchange_files.py write FOLDER     writes their files, and expected.json with what each holds
exchange_files.py check INSPECT    has the example `inspect` convert each one, and reads the results with them

The files in tests/files/samples/peers come from the first command.
"""

import argparse
import collections
import json
import subprocess
import tempfile
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import safetensors.numpy
import safetensors.torch
import torch

Tensors = dict[str, torch.Tensor]

DTYPES = {
    "bool": torch.bool,
    "u8": torch.uint8,
    "i8": torch.int8,
    "i16": torch.int16,
    "i32": torch.int32,
    "i64": torch.int64,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f32": torch.float32,
    "f64": torch.float64,
}
CHECKPOINT = Path(__file__).resolve().parents[2] / "tests/files/samples/checkpoint-v1.safetensors"


def every_dtype() -> Tensors:
    values = torch.tensor([[0.0, 1.0, 2.5], [-3.25, 100.0, 7.0]])
    tensors = {name: (values.abs() if name == "u8" else values).to(dtype) for name, dtype in DTYPES.items()}
    return tensors | {"scalar": torch.tensor(1 / 3), "empty": torch.zeros(0, 3), 'größe "a/b"': torch.arange(2)}


def views() -> Tensors:
    storage, cube = torch.arange(12.0), torch.arange(24).reshape(2, 3, 4)
    return {
        "whole": storage,
        "strided": storage.as_strided((3, 2), (1, 4), 5),
        "overlapping": storage.as_strided((3, 1, 4), (2, 7, 1), 1),
        "expanded": storage[3:6, None].expand(2, 3, 4),
        "element": storage[7],
        "permuted": cube.permute(2, 0, 1)[1:, :, ::2],
    }


def network() -> torch.nn.Module:
    """The same network as in tests/files/training.rs."""
    nn = torch.nn
    return nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.Tanh(), nn.Dropout(0.25), nn.Linear(6, 2))


def write_pytorch(folder: Path) -> dict[str, Tensors]:
    torch.manual_seed(0)
    model, inputs = network(), torch.randn(5, 4)
    model(inputs)
    outputs = model.eval()(inputs).detach()
    nested = {
        "model": model.state_dict(),
        "example": (inputs, outputs),
        "state": {3: collections.OrderedDict(weight=torch.nn.Parameter(torch.ones(2)))},
        "notes": {"epoch": -70_000, "seed": 2**40, "loss": 0.125, "done": True, "name": "run", "best": None},
        "size": torch.Size([300]),
    }
    flat = {f"model.{name}": tensor for name, tensor in model.state_dict().items()} | {
        "example.0": inputs,
        "example.1": outputs,
        "state.3.weight": torch.ones(2),
        "notes.epoch": torch.tensor(-70_000),
        "notes.seed": torch.tensor(2**40),
        "notes.loss": torch.tensor(0.125, dtype=torch.float64),
        "notes.done": torch.tensor(True),
        "size.0": torch.tensor(300),
    }
    torch.save(nested, folder / "nested.pt")
    torch.save(every_dtype(), folder / "dtypes.pt", pickle_protocol=4)
    torch.save(views(), folder / "views.pt")
    torch.save(views(), folder / "legacy.pth", _use_new_zipfile_serialization=False)
    torch.save(torch.eye(2), folder / "tensor.pt")
    torch.save(torch.nn.Linear(1, 1), folder / "refused-module.pt")
    return {
        "nested.pt": flat,
        "dtypes.pt": every_dtype(),
        "views.pt": views(),
        "legacy.pth": views(),
        "tensor.pt": {"": torch.eye(2)},
    }


def write_pytorch_with_settings(folder: Path) -> dict[str, Tensors]:
    """Checkpoints as training scripts write them: with settings of all kinds, and tensors in other wrappings."""
    weight = torch.tensor([0.5, -1.0])
    marked = torch.nn.Parameter(weight.clone())
    vars(marked)["no_decay"] = True
    objects = {
        "args": argparse.Namespace(hidden=torch.ones(3), name="trial"),
        "bytes": b"\x00\xff",
        "device": torch.device("cpu"),
        "dtype": torch.float16,
        "folder": PurePosixPath("runs/first"),
        "labels": np.array(["fern", "oak"]),
        "set": {"stem", frozenset([1])},
    }
    matrix = np.arange(6.0).reshape(2, 3)
    contents = objects | {
        "marked": marked,
        "buffer": torch.nn.Buffer(weight.clone()),
        "defaults": collections.defaultdict(torch.Tensor, weight=weight),
        "recent": collections.deque([0.25]),
        "milestones": collections.Counter([3, 3]),
        "keys": {0.5: 1, (1, 2): 2},
        "seeds": [2**63 + 5, np.uint64(2**64 - 1)],
        "done": True,
        "unsigned": torch.tensor([[1, 65_535]], dtype=torch.uint16).t(),
        "loss": np.float32(0.375),
        "arrays": [matrix.astype(">f8"), np.asfortranarray(matrix), np.zeros(0, dtype=np.int32)],
    }
    flat = dict.fromkeys(["marked", "buffer", "defaults.weight"], weight) | {
        "recent.0": torch.tensor(0.25, dtype=torch.float64),
        "milestones.3": torch.tensor(2),
        "keys.0.5": torch.tensor(1),
        "done": torch.tensor(True),
        "unsigned": torch.tensor([[1], [65_535]], dtype=torch.int32),
        "loss": torch.tensor(0.375),
        "arrays.0": torch.from_numpy(matrix),
        "arrays.1": torch.from_numpy(matrix),
        "arrays.2": torch.zeros(0, dtype=torch.int32),
    }
    torch.save(contents, folder / "settings.pt")
    torch.save(contents, folder / "settings-1.pth", pickle_protocol=1, _use_new_zipfile_serialization=False)
    torch.serialization.set_crc32_options(False)
    torch.save(contents, folder / "settings-5.pt", pickle_protocol=5)
    torch.serialization.set_crc32_options(True)
    return dict.fromkeys(["settings.pt", "settings-1.pth", "settings-5.pt"], flat)


def write_foreign_dtypes(folder: Path) -> None:
    """Every eight-bit float, what PyTorch casts it to, and tensors that Furnace cannot hold."""
    bits = torch.arange(256).to(torch.uint8)
    formats = ["e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu"]
    narrow = {f"narrow.{name}": bits.clone().view(getattr(torch, f"float8_{name}")) for name in formats}
    wide = {name.replace("narrow", "wide"): tensor.float() for name, tensor in narrow.items()}
    tensors = narrow | wide | {"odd.complex": torch.ones(2, dtype=torch.complex64)}
    huge = torch.tensor([2**63], dtype=torch.uint64)
    safetensors.torch.save_file(tensors | {"odd.huge": huge}, folder / "foreign.safetensors")
    others = {"odd.sparse": torch.eye(2).to_sparse(), "odd.meta": torch.ones(2, device="meta"), "odd.huge": huge}
    torch.save(tensors | others, folder / "foreign.pt")
    np.savez(folder / "foreign.npz", weight=np.ones(2), complex=np.ones(2, dtype=complex), huge=huge.numpy())


def write_numpy(folder: Path) -> dict[str, Tensors]:
    plain = {name: tensor for name, tensor in every_dtype().items() if name != "bf16"}
    arrays: dict[str, Any] = {name: tensor.numpy() for name, tensor in plain.items()}
    np.savez(folder / "dtypes.npz", **arrays)
    swapped: dict[str, Any] = {name: a.astype(a.dtype.newbyteorder(">"), order="F") for name, a in arrays.items()}
    np.savez_compressed(folder / "swapped.npz", **swapped)
    matrix, cube = torch.arange(1.0, 7.0).reshape(2, 3), torch.arange(24).reshape(2, 3, 4)
    np.save(folder / "fortran.npy", matrix.numpy().astype(">f4", order="F"))
    with (folder / "version2.npy").open("wb") as file:
        np.lib.format.write_array(file, np.asfortranarray(cube.numpy()), version=(2, 0))
    widened = {
        "u2": torch.tensor([1, 2**16 - 1], dtype=torch.int32),
        "u4": torch.tensor([1, 2**32 - 1]),
        "u8": torch.tensor([1, 2**63 - 1]),
    }
    unsigned: dict[str, Any] = {name: tensor.numpy().astype(name) for name, tensor in widened.items()}
    np.savez(folder / "unsigned.npz", **unsigned)
    safetensors.numpy.save_file(unsigned, folder / "unsigned.safetensors")
    np.save(folder / "refused-objects.npy", np.array([{}], dtype=object))
    others: dict[str, Any] = {
        "dates": np.array(["2020-01-01"], dtype="M8[D]"),
        "labels": np.array(["fern", "oak"]),
        "objects": np.array([{}], dtype=object),
        "records": np.zeros(2, dtype=[("x", "f4")]),
    }
    np.savez(folder / "labelled.npz", weight=matrix.numpy(), **others)
    return {
        "labelled.npz": {"weight": matrix},
        "dtypes.npz": plain,
        "swapped.npz": plain,
        "fortran.npy": {"": matrix},
        "version2.npy": {"": cube},
        "unsigned.npz": widened,
        "unsigned.safetensors": widened,
    }


def write_safetensors(folder: Path) -> dict[str, Tensors]:
    safetensors.torch.save_file(every_dtype(), folder / "dtypes.safetensors", metadata={"format": "pt"})
    whole = {"a": torch.ones(2), "b": torch.arange(3)}
    shards = {name: f"model-0000{number}-of-00002.safetensors" for number, name in enumerate(whole, 1)}
    for name, shard in shards.items():
        safetensors.torch.save_file({name: whole[name]}, folder / shard)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": shards}) + "\n")
    return {"dtypes.safetensors": every_dtype(), "model.safetensors.index.json": whole}


def describe(tensors: Tensors) -> dict[str, Any]:
    names = {dtype: name for name, dtype in DTYPES.items()}
    return {
        name: [names[t.dtype], list(t.shape), (t.double() if t.is_floating_point() else t.long()).flatten().tolist()]
        for name, t in tensors.items()
    }


def write(folder: Path) -> dict[str, Tensors]:
    folder.mkdir(parents=True, exist_ok=True)
    write_foreign_dtypes(folder)
    files = (
        write_pytorch(folder) | write_pytorch_with_settings(folder) | write_numpy(folder) | write_safetensors(folder)
    )
    lines = [f"{json.dumps(name)}: {json.dumps(describe(tensors))}" for name, tensors in files.items()]
    (folder / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    return files


def read_with_peer(path: Path) -> Tensors:
    if path.suffix == ".safetensors":
        return safetensors.torch.load_file(path)
    arrays = np.load(path)
    return {
        name: torch.from_numpy(array) for name, array in ({"": arrays} if path.suffix == ".npy" else arrays).items()
    }


def check(inspect: Path, folder: Path) -> None:
    count = 0
    # More entries than 65,535 need ZIP64, both in NumPy's archive and in Furnace's.
    many = {str(number): torch.tensor(number) for number in range(66_000)}
    arrays: dict[str, Any] = {name: tensor.numpy() for name, tensor in many.items()}
    np.savez(folder / "many.npz", **arrays)
    for name, tensors in (write(folder) | {"many.npz": many}).items():
        targets = [["ours.safetensors"]]
        if "bf16" not in tensors:
            targets += [["ours.npz"], ["ours.npz", "--compress", "true"]]
        if tensors is many:
            targets = [["ours.npz"]]
        if list(tensors) == [""]:
            targets += [["ours.npy"]]
        for target, *options in targets:
            command = [inspect, folder / name, "--save", folder / target, *options]
            subprocess.run(list(map(str, command)), check=True, stdout=subprocess.DEVNULL)
            found, expected = describe(read_with_peer(folder / target)), describe(tensors)
            if found != expected:
                raise SystemExit(f"{name} as {target}:\n  found {found}\n  expected {expected}")
            count += 1
    saved = safetensors.torch.load_file(CHECKPOINT)
    network().load_state_dict({k.removeprefix("model."): v for k, v in saved.items() if k.startswith("model.")})
    print(f"{count} round trips are exact, and PyTorch's network takes the model in Furnace's checkpoint")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command", choices=["write", "check"])
    parser.add_argument("path", type=Path)
    arguments = parser.parse_args()
    if arguments.command == "write":
        write(arguments.path)
    else:
        with tempfile.TemporaryDirectory() as folder:
            check(arguments.path.resolve(), Path(folder))


if __name__ == "__main__":
    main()

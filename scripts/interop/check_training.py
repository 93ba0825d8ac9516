"""Kills training runs, and reads what they leave with TensorBoard's own package.

Usage: check_training.py FILES_TESTS FINETUNE FASHION_MNIST, with the program of `--test files`, that of the example `finetune`,
and the data set's folder.
"""

import argparse
import filecmp
import io
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from tensorboard.backend.event_processing import event_accumulator, plugin_event_accumulator
from tensorboard.util.tensor_util import make_ndarray


def kill_when(process: subprocess.Popen[Any], is_time: Callable[[], bool]) -> None:
    try:
        while not is_time():
            assert process.poll() is None, "the process ended before it could be killed"
            time.sleep(0.01)
    finally:
        process.kill()
        process.wait()


def log_bytes(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.glob("events.out.tfevents.*"))


def scalars(folder: Path, tag: str) -> list[tuple[int, float]]:
    """What the dashboard shows, after restarts have hidden what they repeat."""
    log = plugin_event_accumulator.EventAccumulator(str(folder), tensor_size_guidance={"scalars": 0}).Reload()
    return [(event.step, make_ndarray(event.tensor_proto).item()) for event in log.Tensors(tag)]


def check_log(tests: str, folder: Path) -> None:
    command = [tests, "--ignored", "--exact", "tensorboard::writes_a_log_until_it_is_killed"]
    writer = subprocess.Popen(command, env=os.environ | {"FURNACE_TEST_PATH": str(folder)}, stdout=subprocess.DEVNULL)
    kill_when(writer, lambda: log_bytes(folder) > 20_000)
    # A kill may also come in the middle of a record.
    [file] = folder.iterdir()
    os.truncate(file, 20_000)

    logged = scalars(folder, 'train/"größe"\n')
    assert len(logged) > 300 and logged == [(step, step / 4) for step in range(len(logged))], logged

    log = event_accumulator.EventAccumulator(str(folder)).Reload()
    [event] = log.Histograms("squares")
    found, squares = event.histogram_value, np.arange(100.0) ** 2
    counts, edges = np.histogram(squares, 64)
    assert (event.step, found.min, found.max, found.num) == (7, 0, 99**2, 100), event
    assert (found.sum, found.sum_squares) == (squares.sum(), (squares**2).sum()), event
    assert found.bucket == counts.tolist() and np.allclose(found.bucket_limit, edges[1:]), event
    assert abs(event.wall_time - time.time()) < 600, event
    assert log.Histograms("constant")[0].histogram_value.bucket == [5]
    extremes = log.Histograms("extremes")[0].histogram_value
    assert extremes.bucket == [1] + [0] * 62 + [1] and np.isfinite(extremes.bucket_limit).all(), extremes

    [image] = log.Images("ramp")
    pixels = np.array(Image.open(io.BytesIO(image.encoded_image_string))).transpose(2, 0, 1)
    assert (image.step, image.height, image.width) == (2**40, 2, 4), image
    assert np.array_equal(pixels, np.arange(24).reshape(3, 2, 4)), pixels
    print(f"ok  TensorBoard reads {len(logged)} scalars, three histograms and an image from a killed run")


def accuracy(command: list[str]) -> tuple[float, str]:
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return float(output.rpartition("test accuracy: ")[2]), output


def check_resuming(finetune: str, data: str, folder: Path) -> None:
    steps = 24
    unbroken, broken = folder / "unbroken", folder / "broken"
    command = [finetune, data, "--steps", str(steps), "--size", "32", "--out"]
    accuracy([*command, str(unbroken)])

    # The kill comes some steps after a checkpoint, so that the log has steps which are then taken again.
    process = subprocess.Popen([*command, str(broken)], stdout=subprocess.DEVNULL)
    kill_when(process, lambda: (broken / "checkpoint.safetensors").exists() and len(scalars(broken, "loss")) > 7)
    _, output = accuracy([*command, str(broken)])
    assert "resumed at step" in output and f"resumed at step {steps}" not in output, output

    for name in ("checkpoint.safetensors", "model.safetensors"):
        assert filecmp.cmp(unbroken / name, broken / name, shallow=False), f"the two runs differ in {name}"
    losses = scalars(broken, "loss")
    assert losses == scalars(unbroken, "loss") and [step for step, _ in losses] == list(range(steps)), losses
    first, last = (sum(loss for _, loss in part) / 4 for part in (losses[:4], losses[-4:]))
    assert last < 0.75 * first, losses
    print(
        f"ok  finetune, killed and resumed, has the bits and the log of an unbroken run: loss {first:.2f} to {last:.2f}"
    )


def check_image_folder(finetune: str, folder: Path) -> None:
    """Stripes that lie or stand, in images of many sizes."""
    random = np.random.default_rng(0)
    for axis, name in enumerate(("lying", "standing")):
        (folder / "images" / name).mkdir(parents=True)
        for number in range(40):
            stripes = np.indices(random.integers(32, 64, 2).tolist())[axis] // 4 % 2
            pixels = stripes[..., None] * random.integers(128, 256, 3)
            Image.fromarray(pixels.astype(np.uint8)).save(folder / "images" / name / f"{number}.png")
    share, _ = accuracy(
        [finetune, str(folder / "images"), "--steps", "24", "--size", "32", "--out", str(folder / "run")]
    )
    assert share > 0.9, share
    print(f"ok  finetune learns from a folder of images: accuracy {share}")


if __name__ == "__main__":
    # TensorBoard's own arithmetic overflows on the histogram of extremes.
    np.seterr(over="ignore")
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("files_tests", "finetune", "fashion_mnist"):
        parser.add_argument(name)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        check_log(options.files_tests, Path(scratch, "log"))
        check_resuming(options.finetune, options.fashion_mnist, Path(scratch))
        check_image_folder(options.finetune, Path(scratch))

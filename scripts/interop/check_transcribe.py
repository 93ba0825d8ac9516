#!/usr/bin/env python3
"""Checks that the example `transcribe` gives the tokens that `transformers` gives. Usage: check_transcribe.py EXAMPLE

It needs espeak-ng, and a Python that has torch, scipy and transformers. The speech is saved in several of WAV's forms.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import wave
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt
from scipy.io import wavfile
from scipy.signal import resample_poly
from transformers import WhisperForConditionalGeneration, WhisperProcessor

MODEL = "openai/whisper-tiny"
SENTENCE = "We are going to the park with the children, and then we will go home."
Sound: TypeAlias = npt.NDArray[np.float32]


def speak(path: Path, rate: int) -> Sound:
    subprocess.run(["espeak-ng", "-v", "en-us", "-s", "140", "-a", "60", "-w", path, SENTENCE], check=True)
    own_rate, samples = wavfile.read(path)
    return np.asarray(resample_poly(samples / 2**15, rate, own_rate), np.float32)


def write_24_bit_stereo(path: Path, rate: int, sound: Sound) -> None:
    """The channels differ by a loud tone, which their mean does not have."""
    tone = 0.2 * np.sin(np.arange(len(sound)) * 0.1)
    samples = (np.stack([sound + tone, sound - tone], 1) * 2**23).astype("<i4")
    with wave.open(str(path), "wb") as file:
        file.setparams((2, 3, rate, 0, "NONE", ""))
        file.writeframes(samples.view(np.uint8).reshape(-1, 4)[:, :3].tobytes())


def expected_tokens(sound: Sound) -> list[int]:
    processor: Any = WhisperProcessor.from_pretrained(MODEL)
    model: Any = WhisperForConditionalGeneration.from_pretrained(MODEL)
    features = processor(sound, sampling_rate=16_000, return_tensors="pt").input_features
    tokens = model.generate(features)[0].tolist()
    print("transformers:", processor.decode(tokens, skip_special_tokens=True))
    return [token for token in tokens if token < processor.tokenizer.eos_token_id]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("example", help="the built example")
    example = parser.parse_args().example
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        spoken = folder / "22050-16-bit.wav"
        sound = speak(spoken, 16_000)
        wavfile.write(folder / "16000-floats.wav", 16_000, sound)
        write_24_bit_stereo(folder / "48000-24-bit-stereo.wav", 48_000, speak(spoken, 48_000))
        expected = expected_tokens(sound)
        if len(expected) < 10:
            sys.exit(f"the speech gave only the tokens {expected}")
        for path in sorted(folder.iterdir()):
            printed = subprocess.check_output([example, path, "--print", "tokens"], text=True)
            if json.loads(printed) != expected:
                sys.exit(f"{path.name}: got {printed.strip()}, but transformers gives {expected}")
            print(f"{path.name}: the same {len(expected)} tokens")


if __name__ == "__main__":
    main()

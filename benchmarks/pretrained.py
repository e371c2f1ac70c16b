"""Time `LayerExtractor` against a plain transformers loop, on the CPU and on a CUDA device.

The optional argument is a model's name or directory. The default is a download of 360 MB.
"""

import sys
from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

import numpy as np
import soundfile
import torch
from transformers import AutoFeatureExtractor, AutoModel
from transformers.utils import logging

from benchmarks.harness import Comparison, measure_call, print_comparisons
from mi_lightning import extract
from mi_lightning.features.extractors.model_files import find_model
from mi_lightning.features.extractors.pretrained import LayerExtractor

MODEL = "facebook/wav2vec2-base-960h"
SAMPLE_RATE = 16000
BASELINE_NAME = "a plain transformers loop"
# The clip counts and the target speedup by device. Every timing includes loading the model.
WORKLOADS = {"cpu": ((4, 40), 1), "cuda": ((500, 5000), 3)}
# The range of the clips' lengths in seconds. Equal lengths favor the loop, since cuDNN plans each
# new shape.
LENGTH_RANGES = ((3, 3), (1, 5))
CPU_CHECK_CLIP_COUNT = 40
TOLERANCE = 1e-3


def write_clips(directory: Path, count: int, length_range: tuple[int, int]) -> list[Path]:
    """Write differenced noise, which has no rumble for preprocessing to remove."""
    rng = np.random.default_rng(0)
    paths = [directory / f"{index}.wav" for index in range(count)]
    for path in paths:
        sample_count = round(rng.uniform(*length_range) * SAMPLE_RATE)
        soundfile.write(path, np.diff(rng.uniform(-0.2, 0.2, sample_count + 1)), SAMPLE_RATE)
    return paths


def embed_with_plain_loop(paths: list[Path], model_directory: Path, device: str) -> np.ndarray:
    network = AutoModel.from_pretrained(model_directory).to(device)
    preprocessor = AutoFeatureExtractor.from_pretrained(model_directory)
    vectors = []
    with torch.inference_mode():
        for path in paths:
            samples = soundfile.read(path)[0]
            inputs = preprocessor(samples, sampling_rate=SAMPLE_RATE, return_tensors="pt")
            states = network(**inputs.to(device), output_hidden_states=True).hidden_states
            vectors.append(torch.cat(states).mean(dim=1).cpu().numpy())
    return np.array(vectors)


def embed_with_extractor(paths: list[Path], model: str, device: str, cache_dir: str) -> np.ndarray:
    extractor = LayerExtractor(model, device)
    table = extract(paths, extractor.columns, cache_dir, extractors=[extractor])
    return table.drop(columns="problem").to_numpy().reshape(len(paths), extractor.layer_count, -1)


def run_comparisons(
    directory: Path, model: str = MODEL, devices: tuple[str, ...] = ()
) -> Iterator[Comparison]:
    model_directory, create_directory = find_model(model).directory, partial(mkdtemp, dir=directory)
    for device in devices or ["cpu", "cuda"][: 1 + torch.cuda.is_available()]:
        counts, min_speedup = WORKLOADS[device]
        # Imports, the device and the workers start before any timing.
        paths = write_clips(Path(create_directory()), counts[0] // 2, (1, 1))
        embed_with_plain_loop(paths[:1], model_directory, device)
        embed_with_extractor(paths, model, device, create_directory())
        for (shortest, longest), count in product(LENGTH_RANGES, counts):
            paths = write_clips(Path(create_directory()), count, (shortest, longest))
            embed_clips = partial(embed_with_extractor, paths, model, device, create_directory())
            cold = measure_call(embed_clips)
            baseline = measure_call(partial(embed_with_plain_loop, paths, model_directory, device))
            expected = baseline.value
            if device != "cpu":
                checked_paths = paths[:CPU_CHECK_CLIP_COUNT]
                expected = embed_with_plain_loop(checked_paths, model_directory, "cpu")
            difference = np.abs(cold.value[: len(expected)] - expected).max()
            assert difference < TOLERANCE, difference
            workload = (
                f"wav2vec 2.0, 13 layers, {device}, {count} clips of {shortest} to {longest} s "
                f"(within {difference:.0e} of the loop on the CPU)"
            )
            yield Comparison(workload, cold, BASELINE_NAME, baseline, min_speedup)
        warm = measure_call(embed_clips)
        yield Comparison(f"the same {count} clips, cached", warm, BASELINE_NAME, baseline)


if __name__ == "__main__":
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    with TemporaryDirectory() as temporary_directory:
        print_comparisons(run_comparisons(Path(temporary_directory), *sys.argv[1:2]))

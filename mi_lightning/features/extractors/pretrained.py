"""The layers of a pretrained speech model: by frame, or pooled over time as columns."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from mi_lightning.cache import compute_cache_key, compute_code_version, get_library_versions
from mi_lightning.devices import check_device, select_device
from mi_lightning.errors import InputError, build_unknown_name_error
from mi_lightning.features.cache import DiskCache
from mi_lightning.features.clip import AudioClip, ClipSource, NoSpeechError
from mi_lightning.features.clip_reader import ClipMetadata, read_clips
from mi_lightning.features.extractors.batching import MIN_CLIP_SECONDS, AudioChunk, split_clip
from mi_lightning.features.extractors.model_files import find_model

if TYPE_CHECKING:
    from mi_lightning.features.extractors.speech_model import SpeechModel

# The infix of the column names of each statistic, by pooling.
POOLINGS = {"mean": ("",), "mean_std": ("", "_std")}
# With fewer clips, starting the workers takes longer than decoding.
MIN_CLIPS_FOR_PREFETCH = 64
SHORT_CLIP_PROBLEM = f"is shorter than {MIN_CLIP_SECONDS} s"


@dataclass(frozen=True)
class LayerFrames:
    """Consecutive frames of a clip.

    Attributes:
        times: The center of each frame, in seconds from the start of the file.
        hop_seconds: The time from one frame to the next.
        states: float32 of shape (requested_layer_count, frame_count, width).
    """

    times: np.ndarray
    hop_seconds: float
    states: np.ndarray


@dataclass(frozen=True)
class LayerMoments:
    """The mean and the variance over a chunk's frames, each of shape (layer_count, width)."""

    frame_count: int
    mean: np.ndarray
    variance: np.ndarray


class LayerExtractor:
    """The pooled hidden states of each layer of wav2vec 2.0, HuBERT, WavLM or Whisper's encoder.

    Layer 0 is the transformer's input, so a base model has 13 layers. One forward pass over the
    untrimmed clip caches all of them. If every clip is cached, the model is never loaded.

    Args:
        model: A directory, or a name on Hugging Face, which is downloaded once.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".
        cache_dir: Where the hashes of the model's files are cached.
        pooling: "mean", or "mean_std" to add the standard deviation over frames.
    """

    # One process holds the model, and torch parallelizes it.
    runs_in_main_process = True
    dtype = np.float32

    def __init__(
        self,
        model: str | Path,
        device: str = "auto",
        cache_dir: str | Path | None = None,
        pooling: str = "mean",
    ) -> None:
        check_device(device)
        if pooling not in POOLINGS:
            raise build_unknown_name_error("pooling", pooling, POOLINGS)
        self._pooling = pooling
        self._name, self._device, self._cache_dir = str(model), device, cache_dir
        self._files = find_model(model)

    @property
    def layer_count(self) -> int:
        return self._files.layer_count

    @cached_property
    def columns(self) -> tuple[str, ...]:
        layers = range(self.layer_count)
        return tuple(column for layer in layers for column in self.get_layer_columns(layer))

    @cached_property
    def version(self) -> str:
        code_version = compute_code_version("mi_lightning.features", libraries=("transformers",))
        return compute_cache_key(code_version, self._files.revision, self._content_hash)

    def get_layer_columns(self, layer: int) -> list[str]:
        """Return `layer6[0]`, `layer6[1]` and so on, then with "mean_std" `layer6_std[0]` on."""
        self._check_layer(layer)
        indices = range(self._files.width)
        return [f"layer{layer}{infix}[{i}]" for infix in POOLINGS[self._pooling] for i in indices]

    def describe_model(self) -> dict[str, str]:
        """Return the model's name and revision and the transformers version, for a result file.

        The revision is the commit on Hugging Face, or for a directory a hash of its files.
        """
        return {
            "name": self._name,
            "revision": self._files.revision or self._content_hash,
            "transformers_version": get_library_versions("transformers")["transformers"],
        }

    def extract_features(self, clip: AudioClip) -> dict[str, float]:
        if not (chunks := split_clip(clip, 0)):
            raise NoSpeechError(SHORT_CLIP_PROBLEM)
        moments = [LayerMoments(*output) for _, output in self._model.stream_moments(chunks)]
        return dict(zip(self.columns, self.pool_moments(moments).tolist(), strict=True))

    def stream_frames(
        self, sources: Sequence[ClipSource], layers: Sequence[int], workers: int | None
    ) -> Iterator[tuple[int, LayerFrames | ClipMetadata | str]]:
        """Yield the frames of `layers` for each chunk, as `_stream_outputs` describes."""
        for layer in layers:
            self._check_layer(layer)

        def run_model(chunks: Iterator[AudioChunk]) -> Iterator[tuple[AudioChunk, LayerFrames]]:
            model = self._model
            for chunk, states in model.stream_states(chunks, layers):
                offsets = model.first_frame_seconds + model.hop_seconds * np.arange(states.shape[1])
                yield chunk, LayerFrames(chunk.start + offsets, model.hop_seconds, states)

        return self._stream_outputs(sources, run_model, workers)

    def stream_moments(
        self, sources: Sequence[ClipSource], workers: int | None
    ) -> Iterator[tuple[int, LayerMoments | ClipMetadata | str]]:
        """Yield the moments of all layers for each chunk, as `_stream_outputs` describes."""

        def run_model(chunks: Iterator[AudioChunk]) -> Iterator[tuple[AudioChunk, LayerMoments]]:
            for chunk, output in self._model.stream_moments(chunks):
                yield chunk, LayerMoments(*output)

        return self._stream_outputs(sources, run_model, workers)

    def pool_moments(self, moments: Sequence[LayerMoments]) -> np.ndarray:
        """Return the values of `columns` over all frames, by the law of total variance."""
        frame_count = sum(each.frame_count for each in moments)
        weighted = [(each.frame_count / frame_count, each) for each in moments]
        mean = np.sum([weight * each.mean for weight, each in weighted], axis=0)
        if self._pooling == "mean":
            return mean.ravel()
        variance = sum(
            weight * (each.variance + (each.mean - mean) ** 2) for weight, each in weighted
        )
        return np.hstack([mean, np.sqrt(variance)]).ravel()

    def _stream_outputs[T](
        self,
        sources: Sequence[ClipSource],
        run_model: Callable[[Iterator[AudioChunk]], Iterator[tuple[AudioChunk, T]]],
        workers: int | None,
    ) -> Iterator[tuple[int, T | ClipMetadata | str]]:
        """Yield each chunk's output with its source's index, and last its metadata or problem.

        Outputs arrive in the order of their batches. The model is loaded only if there is a chunk.
        """
        # On a CPU the model uses every core, and decoding takes 1% of its time.
        if (
            len(sources) < MIN_CLIPS_FOR_PREFETCH
            or select_device(self._device, prefer_gpu=True) == "cpu"
        ):
            workers = 1
        chunk_counts: Counter[int] = Counter()
        output_counts: Counter[int] = Counter()
        endings: dict[int, ClipMetadata | str] = {}

        def generate_chunks() -> Iterator[AudioChunk]:
            for index, item in read_clips(sources, workers):
                if isinstance(item, AudioClip):
                    clip_chunks = split_clip(item, index)
                    chunk_counts[index] += len(clip_chunks)
                    yield from clip_chunks
                elif chunk_counts[index] or isinstance(item, str):
                    endings[index] = item
                else:
                    endings[index] = SHORT_CLIP_PROBLEM

        chunks = generate_chunks()
        if (first_chunk := next(chunks, None)) is not None:
            for chunk, output in run_model(chain([first_chunk], chunks)):
                index = chunk.clip_index
                yield index, output
                output_counts[index] += 1
                if index in endings and output_counts[index] == chunk_counts[index]:
                    yield index, endings.pop(index)
        yield from endings.items()

    def _check_layer(self, layer: int) -> None:
        if layer not in range(self.layer_count):
            raise InputError(
                f"{self._name} has no layer {layer}. Choose from 0 to {self.layer_count - 1}."
            )

    @cached_property
    def _content_hash(self) -> str:
        cache = DiskCache(self._cache_dir, "features")
        return compute_cache_key(*map(cache.hash_file, self._files.paths))

    @cached_property
    def _model(self) -> SpeechModel:
        from mi_lightning.features.extractors.speech_model import SpeechModel

        return SpeechModel(self._files, self._device)

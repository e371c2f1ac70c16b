"""Run a pretrained speech model on batches of audio. No other module imports transformers."""

import warnings
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from math import ceil, prod
from pickle import UnpicklingError
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from torch.nn.utils import parametrize
from transformers import (
    AutoFeatureExtractor,
    AutoModel,
    Wav2Vec2FeatureExtractor,
    WhisperFeatureExtractor,
)
from transformers.utils import logging

from mi_lightning.audio import resample_audio
from mi_lightning.devices import select_device
from mi_lightning.errors import InputError
from mi_lightning.features.extractors.batching import (
    MAX_CHUNK_SECONDS,
    AudioChunk,
    BatchLimits,
    batch_chunks,
)
from mi_lightning.features.extractors.convolutions import replace_convolutions
from mi_lightning.features.extractors.model_files import PREPROCESSOR_FILES, ModelFiles

WHISPER_HOP_SAMPLES = 320
UNUSED_WEIGHT_PREFIXES = ("masked_spec_embed", "decoder.")
# A CPU gains from batches only until its matrix products are efficient, and pays in full for
# padding. A GPU needs large batches to hide the launch of its kernels.
CPU_BATCH_SECONDS, CPU_MIN_LENGTH_RATIO = 12.0, 0.93
GPU_BATCH_SECONDS, GPU_MIN_LENGTH_RATIO = 160.0, 0.7
# A second of audio takes about 20 MB in the convolutions. This leaves most of the memory free.
GPU_BYTES_PER_BATCH_SECOND = 10**8
MPS_BATCH_SECONDS = 30.0


class SpeechModel:
    """wav2vec 2.0, HuBERT, WavLM or Whisper's encoder, with its own preprocessor."""

    def __init__(self, files: ModelFiles, device: str) -> None:
        self.device = select_device(device, prefer_gpu=True)
        options: dict[str, Any] = {"local_files_only": True, "trust_remote_code": False}
        with _suppress_logging(), torch.random.fork_rng(devices=[]):
            try:
                network, loading_info = AutoModel.from_pretrained(
                    files.directory, dtype=torch.float32, output_loading_info=True, **options
                )
            except (EOFError, OSError, RuntimeError, SafetensorError, UnpicklingError) as error:
                cause = (str(error) or type(error).__name__).splitlines()[0]
                raise InputError(
                    f"Cannot load the model in {files.directory}. Copy or download it again. "
                    f"({cause})"
                ) from None
            self.is_whisper = network.config.model_type == "whisper"
            if any(path.name in PREPROCESSOR_FILES for path in files.paths):
                preprocessor = AutoFeatureExtractor.from_pretrained(files.directory, **options)
            elif self.is_whisper:
                preprocessor = WhisperFeatureExtractor(network.config.num_mel_bins)
            else:
                preprocessor = Wav2Vec2FeatureExtractor()
        self.preprocessor: Any = preprocessor
        # transformers initializes a missing weight randomly.
        for key in sorted(loading_info["missing_keys"]):
            if not key.startswith(UNUSED_WEIGHT_PREFIXES):
                raise InputError(f"The model in {files.directory} lacks weights, such as {key}.")
        # The last layer must include the final layer norm of the large models. An adapter, which
        # shortens the sequence after that norm, is not one of the transformer's layers.
        network.config.tie_last_hidden_states = True
        if getattr(network, "adapter", None) is not None:
            network.adapter, network.config.add_adapter = None, False
        self.network = (network.encoder if self.is_whisper else network).to(self.device).eval()
        # Weight normalization would otherwise be recomputed in every pass.
        for module in list(self.network.modules()):
            if parametrize.is_parametrized(module, "weight"):
                parametrize.remove_parametrizations(module, "weight")
        self._first_conv = None if self.is_whisper else replace_convolutions(self.network)
        self.batch_limits = self._choose_batch_limits()

    @property
    def hop_seconds(self) -> float:
        """The time from one frame to the next."""
        hop = WHISPER_HOP_SAMPLES if self.is_whisper else prod(self.network.config.conv_stride)
        return hop / self.preprocessor.sampling_rate

    @property
    def first_frame_seconds(self) -> float:
        """The center of the first frame's receptive field. In Whisper, the first sample."""
        if self.is_whisper:
            return 0.0
        kernels, strides = self.network.config.conv_kernel, self.network.config.conv_stride
        field = 1 + sum((kernel - 1) * prod(strides[:i]) for i, kernel in enumerate(kernels))
        return field / 2 / self.preprocessor.sampling_rate

    def stream_states(
        self, chunks: Iterable[AudioChunk], layers: Sequence[int]
    ) -> Iterator[tuple[AudioChunk, np.ndarray]]:
        """Yield each chunk with its states, shape (len(layers), frame_count, width)."""

        def select_layers(states: Sequence[torch.Tensor], _: torch.Tensor) -> torch.Tensor:
            return torch.stack([states[layer] for layer in layers], dim=1)

        for chunk, frame_count, output in self._stream_batches(chunks, select_layers):
            yield chunk, output[:, :frame_count]

    def stream_moments(
        self, chunks: Iterable[AudioChunk]
    ) -> Iterator[tuple[AudioChunk, tuple[int, np.ndarray, np.ndarray]]]:
        """Yield each chunk with its frame count, and every layer's mean and variance over time."""
        for chunk, frame_count, (mean, variance) in self._stream_batches(chunks, _compute_moments):
            yield chunk, (frame_count, mean, variance)

    def _stream_batches(
        self,
        chunks: Iterable[AudioChunk],
        reduce_states: Callable[[Sequence[torch.Tensor], torch.Tensor], torch.Tensor],
    ) -> Iterator[tuple[AudioChunk, int, np.ndarray]]:
        """Yield each chunk, its frame count, and its row of `reduce_states(states, frame_counts)`.

        A GPU runs asynchronously, so the caller consumes one batch while the next is computed.
        """
        running_batch, running_counts, output = [], [], torch.empty(0)
        for batch in batch_chunks(chunks, self.batch_limits):
            inputs, frame_counts = self._prepare_inputs(batch)
            finished = zip(running_batch, running_counts, output.cpu().numpy(), strict=True)
            # Some versions draw random numbers for LayerDrop even in evaluation mode.
            with torch.inference_mode(), torch.random.fork_rng(devices=[]), _disable_tf32():
                device_counts = torch.tensor(frame_counts, device=self.device)
                output = reduce_states(self._run_network(inputs, max(frame_counts)), device_counts)
            running_batch, running_counts = batch, frame_counts
            yield from finished
        yield from zip(running_batch, running_counts, output.cpu().numpy(), strict=True)

    def _prepare_inputs(
        self, batch: Sequence[AudioChunk]
    ) -> tuple[dict[str, torch.Tensor], list[int]]:
        """Return the padded arguments of the network, and the frame count of each chunk."""
        rate = self.preprocessor.sampling_rate
        signals = [resample_audio(chunk.samples, chunk.sample_rate, rate) for chunk in batch]
        if self.is_whisper:
            inputs = self.preprocessor(signals, sampling_rate=rate, return_tensors="pt")
            frame_counts = [ceil(len(signal) / WHISPER_HOP_SAMPLES) for signal in signals]
            return {"input_features": inputs["input_features"]}, frame_counts
        # Each chunk is normalized before it is padded.
        if self.preprocessor.do_normalize:
            signals = self.preprocessor.zero_mean_unit_var_norm(signals, attention_mask=None)
        lengths = np.array([len(signal) for signal in signals])
        values = np.zeros((len(signals), lengths.max()), np.float32)
        mask = np.zeros(values.shape, bool)
        for row, signal in enumerate(signals):
            values[row, : len(signal)], mask[row, : len(signal)] = signal, True
        frame_counts = self.network._get_feat_extract_output_lengths(torch.from_numpy(lengths))
        inputs = {
            "input_values": torch.from_numpy(values),
            "attention_mask": torch.from_numpy(mask),
        }
        return inputs, frame_counts.tolist()

    def _run_network(self, inputs: dict[str, torch.Tensor], frame_count: int) -> list[torch.Tensor]:
        """Return every layer's states, each of shape (batch_size, frame_count, width)."""
        inputs = {name: values.to(self.device) for name, values in inputs.items()}
        if self._first_conv is not None:
            self._first_conv.sample_counts = inputs["attention_mask"].sum(dim=1)
        if not self.is_whisper:
            inputs["attention_mask"] = inputs["attention_mask"].long()
        with warnings.catch_warnings():
            # WavLM combines a Boolean padding mask with a floating-point position bias.
            warnings.filterwarnings("ignore", "Support for mismatched key_padding_mask")
            states = self.network(**inputs, output_hidden_states=True).hidden_states
        return [state[:, :frame_count] for state in states]

    def _choose_batch_limits(self) -> BatchLimits:
        min_padded_seconds = MAX_CHUNK_SECONDS if self.is_whisper else 0.0
        # In some HuBERT models, batch normalization turns the padding into a signal.
        if getattr(self.network.config, "conv_pos_batch_norm", False):
            return BatchLimits(0.0, 1.0)
        if self.device == "cpu":
            return BatchLimits(CPU_BATCH_SECONDS, CPU_MIN_LENGTH_RATIO, min_padded_seconds)
        max_seconds = MPS_BATCH_SECONDS
        if self.device != "mps":
            free_bytes, _ = torch.cuda.mem_get_info(self.device)
            max_seconds = min(GPU_BATCH_SECONDS, free_bytes / GPU_BYTES_PER_BATCH_SECOND)
        return BatchLimits(max_seconds, GPU_MIN_LENGTH_RATIO, min_padded_seconds)


def _compute_moments(states: Sequence[torch.Tensor], frame_counts: torch.Tensor) -> torch.Tensor:
    """Return means and variances without the padding, shape (batch_size, 2, layer_count, width)."""
    counts = frame_counts[:, None, None]
    weights = (torch.arange(states[0].shape[1], device=counts.device) < counts) / counts
    moments = []
    for state in states:
        mean = weights @ state
        moments.append(torch.cat([mean, weights @ (state - mean).square_()], dim=1))
    return torch.stack(moments, dim=2)


@contextmanager
def _disable_tf32() -> Generator[None]:
    """Compute in full float32 on a GPU, as on a CPU. cuDNN convolutions default to TF32."""
    convolutions = torch.backends.cudnn.conv  # ty: ignore[missing-attribute]
    backends = convolutions, torch.backends.cuda.matmul
    precisions = [backend.fp32_precision for backend in backends]
    try:
        for backend in backends:
            backend.fp32_precision = "ieee"
        yield
    finally:
        for backend, precision in zip(backends, precisions, strict=True):
            backend.fp32_precision = precision


@contextmanager
def _suppress_logging() -> Generator[None]:
    verbosity, has_progress_bar = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if has_progress_bar:
            logging.enable_progress_bar()

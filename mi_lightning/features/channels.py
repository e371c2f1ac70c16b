"""Reduce a multichannel recording to one channel, without cancelling or mixing voices."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from mi_lightning.audio import AudioError, read_stream_info, stream_audio

# A channel this far under the strongest is an unused input.
UNUSED_CHANNEL_DB = 25
# Averaging two channels with this correlation loses 0.2 dB.
MIN_WAVEFORM_CORRELATION = 0.9
# The cosine between two magnitude spectrograms, which ignores polarity and delay. It is pi / 4 for
# one source in a fully diffuse field, and 2a / (1 + a^2) for two speakers who take turns with a
# crosstalk gain of a. So speakers are told apart while the crosstalk is under -7.5 dB.
MIN_SPECTROGRAM_SIMILARITY = 0.72
FRAME_SECONDS = 0.064
BLOCK_SECONDS = 10
# Among channels this close in level the first is taken, so that the choice is stable.
LEVEL_TOLERANCE_DB = 1


def select_channels(
    read_blocks: Callable[[], Iterable[np.ndarray]],
    sample_rate: int,
    channel_count: int,
    channel: int | None,
) -> list[int]:
    """Return the indices of the channels to average.

    Channels that are in phase are all used. If they hold one source but would partly cancel,
    through inverted polarity or a delay, only the strongest is.

    Args:
        read_blocks: Returns the audio as blocks of shape (channel_count, sample_count). It is
            called at most twice, and not at all for one channel.
        channel: The user's choice, which needs no analysis.

    Raises:
        AudioError: If the channels hold different sources, or `channel` does not exist.
    """
    if channel is not None and channel >= channel_count:
        raise AudioError(f"has no channel {channel}: it has {channel_count}, counted from 0")
    if channel is not None or channel_count == 1:
        return [channel or 0]

    gram = _compute_gram_matrix(
        block - block.mean(axis=1, keepdims=True) for block in read_blocks()
    )
    levels = 10 * np.log10(gram.diagonal() + np.finfo(float).tiny)
    used = np.flatnonzero(levels > levels.max() - UNUSED_CHANNEL_DB)
    strongest = int(np.argmax(levels > levels.max() - LEVEL_TOLERANCE_DB))
    if not gram.any() or _compute_cosines(gram, strongest, used).min() >= MIN_WAVEFORM_CORRELATION:
        return used.tolist()

    gram = _compute_gram_matrix(_compute_magnitudes(block, sample_rate) for block in read_blocks())
    if _compute_cosines(gram, strongest, used).min() >= MIN_SPECTROGRAM_SIMILARITY:
        return [strongest]
    raise AudioError(
        f"holds different sounds on its {channel_count} channels, such as two speakers. Choose "
        "one, counted from 0, with a `channel` column or with features.channel"
    )


def select_file_channels(path: str, start: float, end: float, channel: int | None) -> list[int]:
    """Apply `select_channels` to a time range of a file, in bounded memory."""
    info = read_stream_info(path)
    return select_channels(
        lambda: stream_audio(path, start, end, block_size=BLOCK_SECONDS * info.sample_rate),
        info.sample_rate,
        info.channel_count,
        channel,
    )


def mix_channels(samples: np.ndarray, channels: Sequence[int]) -> np.ndarray:
    """Average the rows `channels` of `samples`, whose shape is (channel_count, sample_count)."""
    return samples[channels[0]] if len(channels) == 1 else samples[channels].mean(axis=0)


def _compute_gram_matrix(blocks: Iterable[np.ndarray]) -> np.ndarray:
    return np.sum([block @ block.T for block in blocks], axis=0, dtype=np.float64)


def _compute_cosines(gram: np.ndarray, reference: int, others: np.ndarray) -> np.ndarray:
    norms = np.sqrt(gram.diagonal())
    return gram[reference, others] / (norms[reference] * norms[others] + np.finfo(float).tiny)


def _compute_magnitudes(block: np.ndarray, sample_rate: int) -> np.ndarray:
    """Return each channel's magnitude spectrogram as one row."""
    width = min(block.shape[1], round(FRAME_SECONDS * sample_rate))
    frames = block[:, : block.shape[1] // width * width].reshape(len(block), -1, width)
    frames = (frames - frames.mean(axis=2, keepdims=True)) * np.hanning(width).astype(np.float32)
    return np.abs(np.fft.rfft(frames)).reshape(len(block), -1)

"""The settings that affect feature values. Hydra uses `FeatureSettings` as a schema."""

from dataclasses import dataclass, field

from mi_lightning.errors import InputError, build_unknown_name_error

DIMENSIONS = ("emotional", "linguistic", "pathological")
FIVE_SETS = ("source", "filter", *DIMENSIONS)
OVERRIDABLE_SETTINGS = ("pitch_floor", "pitch_ceiling", "formant_ceiling")
MIN_SAMPLE_RATE = 8000
WIDE_BAND_HZ = 8000
# Recorders and resamplers roll off just under the Nyquist frequency. In telephone audio these
# fractions of it give a formant ceiling of 3,850 Hz and mel bands up to 3,700 Hz.
FORMANT_NYQUIST_FRACTION = 0.9625
SPECTRUM_NYQUIST_FRACTION = 0.925


@dataclass(frozen=True)
class AnalysisSettings:
    """The settings of one clip, with the job's bandwidth and all overrides applied.

    Attributes:
        band_rate: The sample rate that audio passes through on its way to `sample_rate`, which
            limits its bandwidth to half of that.
    """

    sample_rate: int
    band_rate: int
    channel: int | None
    trim_db: float
    pitch_floor: float
    pitch_ceiling: float
    formant_ceiling: float
    formant_count: float

    @property
    def spectrum_ceiling(self) -> float:
        """The upper limit of the mel bands and of the other spectral columns, in Hz."""
        nyquist = self.band_rate / 2
        return nyquist if nyquist >= WIDE_BAND_HZ else SPECTRUM_NYQUIST_FRACTION * nyquist

    @property
    def min_duration(self) -> float:
        """The length of Praat's longest window plus two frames, in seconds."""
        # Intensity uses 0.128 s. The second pitch pass uses three periods of 0.75 * pitch_floor.
        return max(0.128, 4 / self.pitch_floor) + 0.02


@dataclass
class FeatureSettings:
    """How audio is converted to columns. Frequencies are in Hz.

    Attributes:
        sets: Named lists of columns.
        rate: The sample rate of every analysis.
        channel: The channel to measure, counted from 0. By default, channels that hold the same
            source are combined.
        trim_db: Ends that lie this far under the loudest frame are trimmed.
        pitch_floor: The lower limit of the first pass of pitch tracking.
        pitch_ceiling: Its upper limit. The second pass adapts its range to the voice.
        formant_ceiling: The upper limit of the formant search.
        formant_count: The number of formants under `formant_ceiling`, a multiple of 0.5.
        adapt_formant_ceiling: Whether to choose each speaker's ceiling from the audio, unless
            `speakers` sets it.
        corpora: Overrides of `pitch_floor`, `pitch_ceiling` and `formant_ceiling` by corpus.
        speakers: The same by speaker, which take precedence over those of the corpus.
    """

    sets: dict[str, list[str]] = field(default_factory=dict)
    rate: int = 16000
    channel: int | None = None
    trim_db: float = 30.0
    pitch_floor: float = 50.0
    pitch_ceiling: float = 700.0
    formant_ceiling: float = 5500.0
    formant_count: float = 5.0
    corpora: dict[str, dict[str, float]] = field(default_factory=dict)
    speakers: dict[str, dict[str, float]] = field(default_factory=dict)
    adapt_formant_ceiling: bool = False

    def __post_init__(self) -> None:
        _check_range("rate", self.rate, MIN_SAMPLE_RATE, 48000)
        _check_range("channel", self.channel or 0, 0, 1023)
        _check_range("trim_db", self.trim_db, 1, 200)
        _check_range("formant_count", self.formant_count, 3, 10)
        for overrides in [{}, *self.corpora.values(), *self.speakers.values()]:
            for name in overrides:
                if name not in OVERRIDABLE_SETTINGS:
                    raise build_unknown_name_error(
                        "setting for a corpus or speaker", name, OVERRIDABLE_SETTINGS
                    )
            self._apply_overrides(overrides)

    def resolve_analysis(
        self,
        lowest_rate: int | None = None,
        corpus: str = "",
        speaker: str = "",
        channel: int | None = None,
        adapted_ceiling: float = 0.0,
    ) -> AnalysisSettings:
        """Return the settings of one clip in a job whose lowest native rate is `lowest_rate`.

        `adapted_ceiling` is the formant ceiling that the audio suggests, or 0 if there is none.
        """
        band_rate = max(MIN_SAMPLE_RATE, min(self.rate, lowest_rate or self.rate))
        adapted = {"formant_ceiling": adapted_ceiling} if adapted_ceiling else {}
        pitch_floor, pitch_ceiling, requested_ceiling = self._apply_overrides(
            {**self.corpora.get(corpus, {}), **adapted, **self.speakers.get(speaker, {})}
        )
        formant_ceiling, formant_count = limit_formant_search(
            requested_ceiling, self.formant_count, band_rate
        )
        return AnalysisSettings(
            sample_rate=self.rate,
            band_rate=int(band_rate),
            channel=self.channel if channel is None else channel,
            trim_db=float(self.trim_db),
            pitch_floor=pitch_floor,
            pitch_ceiling=pitch_ceiling,
            formant_ceiling=formant_ceiling,
            formant_count=formant_count,
        )

    def get_formant_ceiling(self, corpus: str, speaker: str) -> float:
        """Return the configured ceiling of a speaker, before the bandwidth limits it."""
        overrides = {**self.corpora.get(corpus, {}), **self.speakers.get(speaker, {})}
        return overrides.get("formant_ceiling", self.formant_ceiling)

    def _apply_overrides(self, overrides: dict[str, float]) -> tuple[float, float, float]:
        """Return the validated values of `OVERRIDABLE_SETTINGS`."""
        pitch_floor, pitch_ceiling, formant_ceiling = (
            float(overrides.get(name, getattr(self, name))) for name in OVERRIDABLE_SETTINGS
        )
        _check_range("pitch_floor", pitch_floor, 20, 1000)
        _check_range("pitch_ceiling", pitch_ceiling, pitch_floor + 10, 2000)
        _check_range("formant_ceiling", formant_ceiling, 2000, 24000)
        return pitch_floor, pitch_ceiling, formant_ceiling


def limit_formant_search(ceiling: float, count: float, band_rate: float) -> tuple[float, float]:
    """Return the ceiling and the number of formants that the bandwidth allows."""
    limited_ceiling = min(ceiling, FORMANT_NYQUIST_FRACTION * band_rate / 2)
    # A narrower band holds fewer formants: 3.5 under 3,850 Hz.
    return limited_ceiling, max(3.0, round(2 * count * limited_ceiling / ceiling) / 2)


def _check_range(name: str, value: float, minimum: float, maximum: float) -> None:
    if not minimum <= value <= maximum:
        raise InputError(
            f"features.{name} is {value:g}. Set it between {minimum:g} and {maximum:g}."
        )

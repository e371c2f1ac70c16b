import socket

import av
import numpy as np
import pytest
import soundfile

from mi_lightning import audio
from mi_lightning.audio import AudioError

SAMPLE_RATE = 16000
WAV_DATA_SIZE_OFFSET = 40


def synthesize_chirp(seconds):
    time = np.arange(seconds * SAMPLE_RATE) / SAMPLE_RATE
    noise = np.random.default_rng(0).normal(0, 0.05, len(time)) * (np.sin(7 * time) > 0.5)
    return 0.4 * np.sin(2 * np.pi * (200 + 20 * time) * time) + noise


def encode_chirp(path, codec, seconds=4, *, video_seconds=0, track_count=1):
    """Write a chirp through FFmpeg, for the formats that libsndfile lacks."""
    samples = synthesize_chirp(seconds).astype(np.float32)[None]
    with av.open(path, "w") as container:
        streams = [
            container.add_stream(codec, rate=SAMPLE_RATE, layout="mono") for _ in range(track_count)
        ]
        if video_seconds:
            video = container.add_stream("mpeg4", rate=5)
            video.cctx.width = video.cctx.height = 16
            for _ in range(5 * video_seconds):
                image = av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), np.uint8))
                container.mux(video.encode(image))
            container.mux(video.encode())
        for stream in streams:
            frame = av.AudioFrame.from_ndarray(samples, "fltp", "mono")
            frame.sample_rate, frame.pts = SAMPLE_RATE, 0
            container.mux([*stream.encode(frame), *stream.encode()])
    return path


def write_chirp(path, seconds=4, **options):
    soundfile.write(path, synthesize_chirp(seconds), SAMPLE_RATE, **options)
    return path


def assert_decodes_whole(path, seconds, tolerance=0.0):
    sample_rate, duration = audio.read_header(path)
    decoded_seconds = audio.read_audio(path).shape[1] / sample_rate
    assert [duration, decoded_seconds] == pytest.approx([seconds] * 2, abs=tolerance)


@pytest.mark.parametrize(
    ("name", "options", "tolerance"),
    [
        ("a.wav", {"subtype": "PCM_24"}, 1e-4),
        ("a.wav", {"subtype": "PCM_U8"}, 1e-2),
        ("a.wav", {"subtype": "FLOAT"}, 1e-4),
        ("a.aiff", {}, 1e-4),
        ("Größe é.FLAC", {}, 1e-4),
        ("sphere.WAV", {"format": "NIST"}, 1e-4),
        ("concat:a|b %d.wav", {}, 1e-4),
    ],
)
def test_lossless_formats_decode_to_same_samples(tmp_path, name, options, tolerance):
    path = write_chirp(tmp_path / name, 1, **options)
    np.testing.assert_allclose(audio.read_audio(path), [synthesize_chirp(1)], atol=tolerance)
    assert audio.read_header(path) == (SAMPLE_RATE, 1)


def test_channels_keep_their_order(tmp_path):
    levels = np.arange(10) / 16
    soundfile.write(tmp_path / "a.wav", np.full((100, 10), levels), SAMPLE_RATE)
    np.testing.assert_array_equal(audio.read_audio(tmp_path / "a.wav").T, [levels] * 100)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.wav", {}),
        ("a.wav", {"subtype": "GSM610"}),
        ("a.wav", {"subtype": "IMA_ADPCM"}),
        ("a.flac", {}),
        ("a.ogg", {"compression_level": 0.9}),
        # At a low bit rate, MP3 frames depend most on earlier frames.
        ("a.mp3", {"compression_level": 0.9}),
    ],
)
def test_time_ranges_and_blocks_equal_whole_file(tmp_path, capfd, name, options):
    path = write_chirp(tmp_path / name, 23, **options)
    whole = audio.read_audio(path)
    blocks = list(audio.stream_audio(path, block_size=100_000))
    assert {block.shape[1] for block in blocks[:-1]} == {100_000}
    np.testing.assert_array_equal(np.hstack(blocks), whole)
    for start in np.arange(0.25, 21, 1.25):
        expected = whole[:, int(start * SAMPLE_RATE) :][:, :SAMPLE_RATE]
        np.testing.assert_allclose(audio.read_audio(path, start, start + 1), expected, atol=1e-6)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("name", "codec", "video_seconds"),
    [
        ("a.m4a", "aac", 0),
        ("a.webm", "libopus", 0),
        ("a.mp4", "aac", 6),
        ("a.mkv", "aac", 6),
        ("a.mov", "pcm_s16le", 6),
    ],
)
def test_phone_browser_and_video_files_decode(tmp_path, name, codec, video_seconds):
    path = encode_chirp(tmp_path / name, codec, video_seconds=video_seconds)
    assert_decodes_whole(path, 4, tolerance=0.03)
    (samples,) = audio.read_audio(path, 2, 3)
    # The chirp's frequency is 200 + 40 t Hz.
    powers = np.abs(np.fft.rfft(samples))[:400] ** 2
    assert np.average(range(400), weights=powers) == pytest.approx(300, abs=1)


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        *((f"a.{suffix}", None) for suffix in ("wav", "flac", "ogg", "mp3", "aiff", "nist", "w64")),
        *[("a.m4a", "aac"), ("a.webm", "libopus"), ("a.avi", "pcm_s16le")],
    ],
)
def test_truncated_file_is_rejected(tmp_path, name, codec):
    path = encode_chirp(tmp_path / name, codec) if codec else write_chirp(tmp_path / name)
    content = path.read_bytes()
    for fraction in (0.5, 0.9):
        path.write_bytes(content[: int(fraction * len(content))])
        with pytest.raises(AudioError, match=r"truncated|damaged"):
            audio.read_audio(path)


@pytest.mark.parametrize("suffix", ["flac", "ogg", "mp3"])
def test_file_with_lost_frames_is_rejected(tmp_path, suffix):
    path = write_chirp(tmp_path / f"a.{suffix}", 12)
    content = path.read_bytes()
    path.write_bytes(
        content[: len(content) // 2] + bytes(6000) + content[len(content) // 2 + 6000 :]
    )
    with pytest.raises(AudioError, match=r"truncated|damaged"):
        audio.read_audio(path)


@pytest.mark.parametrize("stated_size", [0, 1000, 64000, 0x7FFFF000, 0xFFFFFFFF])
def test_wav_with_short_or_placeholder_size_decodes_whole(tmp_path, stated_size):
    path = write_chirp(tmp_path / "a.wav")
    with path.open("r+b") as file:
        file.seek(WAV_DATA_SIZE_OFFSET)
        file.write(stated_size.to_bytes(4, "little"))
    assert_decodes_whole(path, 4)


@pytest.mark.parametrize("prefix", [b"JUNK" + (4000).to_bytes(4, "little"), b"ID3\4\0"])
def test_metadata_after_wav_data_is_not_audio(tmp_path, prefix):
    path = write_chirp(tmp_path / "a.wav")
    path.write_bytes(path.read_bytes() + prefix + bytes(4000))
    assert_decodes_whole(path, 4)


def test_mp3_without_length_header_decodes_whole(tmp_path):
    samples = np.r_[synthesize_chirp(1), np.zeros(3 * SAMPLE_RATE), synthesize_chirp(1)]
    soundfile.write(tmp_path / "a.mp3", samples, SAMPLE_RATE)
    content = (tmp_path / "a.mp3").read_bytes()
    (tmp_path / "a.mp3").write_bytes(content.replace(b"Xing", bytes(4)) + b"trailing text" * 20)
    assert_decodes_whole(tmp_path / "a.mp3", 5, tolerance=0.2)


def test_flac_without_length_decodes_whole(tmp_path):
    path = write_chirp(tmp_path / "a.flac")
    with path.open("r+b") as file:
        file.seek(22)  # The low 32 bits of the sample count in STREAMINFO.
        file.write(bytes(4))
    assert_decodes_whole(path, 4)


@pytest.mark.parametrize(("suffix", "codec"), [("mp3", "mp3"), ("flac", None), ("ogg", None)])
def test_joined_files_decode_whole(tmp_path, suffix, codec):
    path = tmp_path / f"a.{suffix}"
    path.write_bytes((encode_chirp(path, codec) if codec else write_chirp(path)).read_bytes() * 2)
    # The seam keeps the encoder's delay and padding.
    assert_decodes_whole(path, 8, tolerance=0.25)
    expected = audio.read_audio(path)[:, 6 * SAMPLE_RATE : 7 * SAMPLE_RATE]
    np.testing.assert_allclose(audio.read_audio(path, 6, 7), expected, atol=1e-6)


def test_time_ranges_of_joined_webm_equal_whole_file(tmp_path):
    path = encode_chirp(tmp_path / "a.webm", "libopus")
    path.write_bytes(path.read_bytes() * 2)
    whole, sample_rate = audio.read_audio(path), audio.read_header(path).sample_rate
    assert audio.read_stream_info(path).origin is None
    for start in (3.5, 6.5):
        expected = whole[:, int(start * sample_rate) :][:, :sample_rate]
        np.testing.assert_allclose(audio.read_audio(path, start, start + 1), expected, atol=1e-3)


def test_ambiguous_files_are_rejected(tmp_path):
    wav, mp3 = write_chirp(tmp_path / "a.wav"), write_chirp(tmp_path / "a.mp3")
    wav.write_bytes(wav.read_bytes() * 2)
    soundfile.write(tmp_path / "b.mp3", synthesize_chirp(4), 44100)
    mp3.write_bytes(mp3.read_bytes() + (tmp_path / "b.mp3").read_bytes())
    for path, message in {
        wav: "several files joined",
        mp3: "changes its sample rate",
        encode_chirp(tmp_path / "a.mkv", "aac", track_count=2): "has 2 audio tracks",
        encode_chirp(tmp_path / "a.mp4", "aac", track_count=0, video_seconds=1): "no audio track",
    }.items():
        with pytest.raises(AudioError, match=message):
            audio.read_audio(path)


def test_playlists_and_urls_are_never_followed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    encode_chirp("other.ts", "aac")
    playlist = "#EXTM3U\n#EXT-X-TARGETDURATION:4\n#EXTINF:4,\n{}\n#EXT-X-ENDLIST\n"
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/other.ts"
        scripts = {
            "remote.m3u8": playlist.format(url),
            "local.m3u8": playlist.format("other.ts"),
            "script.ffconcat": "ffconcat version 1.0\nfile other.ts\n",
        }
        for name, text in scripts.items():
            (tmp_path / name).write_text(text)
        for path in [*scripts, url, "concat:other.ts|other.ts"]:
            assert not audio.is_audio_file(path)
            with pytest.raises(AudioError):
                audio.read_audio(path)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_is_audio_file_uses_mime_type_then_content(tmp_path):
    for name in ("a.sph", "a"):
        write_chirp(tmp_path / name, 1, format="NIST")
    for name in ("damaged.WAV", "damaged.mp4", "a.txt", "a.TextGrid", "a.json"):
        (tmp_path / name).write_text("text\n" * 100)
    np.save(tmp_path / "a.npy", np.random.default_rng(0).normal(size=50_000))
    names = {path.name for path in tmp_path.iterdir() if audio.is_audio_file(path)}
    assert names == {"a.sph", "a", "damaged.WAV", "damaged.mp4"}


@pytest.mark.parametrize(
    ("start", "end"), [(2, 3), (0.5, 0.2), (-1, 0.5), (np.inf, np.nan), (0, 9600)]
)
def test_time_range_outside_file_is_rejected(tmp_path, start, end):
    with pytest.raises(AudioError, match=r"lasts 1\.00 s"):
        audio.read_audio(write_chirp(tmp_path / "a.wav", 1), start, end)


@pytest.mark.parametrize(("start", "end"), [(0.25, np.nan), (np.nan, 0.75), (0.25, 1.2)])
def test_time_range_may_be_open_or_overrun_slightly(tmp_path, start, end):
    assert audio.read_audio(write_chirp(tmp_path / "a.wav", 1), start, end).shape == (1, 12000)

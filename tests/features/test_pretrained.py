import json
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch

from mi_lightning import extract
from mi_lightning.errors import InputError
from mi_lightning.features import clip_reader
from mi_lightning.features.clip_reader import ClipMetadata
from mi_lightning.features.clip_tasks import list_clip_sources
from mi_lightning.features.extractors import batching, model_files, pretrained
from mi_lightning.features.extractors.batching import AudioChunk, BatchLimits, batch_chunks
from mi_lightning.features.extractors.pretrained import LayerExtractor
from mi_lightning.features.layers import stream_layer_frames
from mi_lightning.features.settings import FeatureSettings

transformers = pytest.importorskip("transformers")

MODEL_TYPES = ["wav2vec2", "hubert", "wavlm", "whisper"]
REVISION = "a" * 40
requires_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def build_model(model_type, **options):
    """Build a network with two layers of width 8, and its preprocessor."""
    if model_type == "whisper":
        heads = {"encoder_attention_heads": 1, "decoder_attention_heads": 1}
        sizes = {"d_model": 8, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8, "decoder_layers": 1}
        config = transformers.WhisperConfig(encoder_layers=2, **heads, **sizes)
        return transformers.WhisperModel(config), transformers.WhisperFeatureExtractor()
    config = transformers.AutoConfig.for_model(
        model_type,
        hidden_size=8,
        num_hidden_layers=2,
        num_attention_heads=1,
        intermediate_size=8,
        conv_dim=[8] * 7,
        num_conv_pos_embeddings=4,
        num_conv_pos_embedding_groups=1,
        **options,
    )
    preprocessor = transformers.Wav2Vec2FeatureExtractor(do_normalize=model_type != "wavlm")
    return transformers.AutoModel.from_config(config), preprocessor


def generate_noise(seconds, seed=0):
    """Differencing removes the infrasound of white noise, which would count as rumble."""
    samples = np.diff(np.random.default_rng(seed).uniform(-0.2, 0.2, round(16000 * seconds) + 1))
    return (samples - samples.mean()).astype(np.float32)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    directory = tmp_path_factory.mktemp("models")
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        for model_type in MODEL_TYPES:
            for component in build_model(model_type):
                component.save_pretrained(directory / model_type)
        network = transformers.AutoModel.from_pretrained(directory / "hubert")
    network.save_pretrained(directory / "sharded", max_shard_size="4KB")
    shutil.copy(directory / "hubert/preprocessor_config.json", directory / "sharded")
    return directory


@pytest.fixture
def write_clips(write_audio):
    def write_clips(*signals):
        return [write_audio(f"{i}.wav", each, subtype="FLOAT") for i, each in enumerate(signals)]

    return write_clips


@pytest.fixture
def extract_layer(extract_clips, tmp_path):
    """Return one layer's columns and `problem`."""

    def extract_layer(paths, model, layer=2, cache_dir=tmp_path, **clip_columns):
        extractor = LayerExtractor(model, cache_dir=cache_dir)
        columns = extractor.get_layer_columns(layer)
        table = extract_clips(
            paths, columns, extractors=[extractor], cache_dir=cache_dir, **clip_columns
        )
        return table[columns].to_numpy(), table.problem

    return extract_layer


@pytest.fixture
def mock_hub(models, tmp_path, monkeypatch):
    """Serve `lab/NAME` from the directory `models / NAME`. Returns the downloaded filenames."""
    import huggingface_hub as hub

    filenames = []

    def download_file(name, filename, revision):
        assert hub.constants.HF_HUB_DISABLE_TELEMETRY
        repository = tmp_path / f"models--{name.replace('/', '--')}"
        source = models / name.removeprefix("lab/") / filename
        if not source.exists():
            return None
        filenames.append(filename)
        for directory in (repository / "snapshots" / REVISION, repository / "refs"):
            directory.mkdir(parents=True, exist_ok=True)
        (repository / "refs/main").write_text(REVISION)
        return str(shutil.copy(source, repository / "snapshots" / REVISION))

    monkeypatch.setattr(hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(hub, "hf_hub_download", download_file)
    return filenames


@pytest.mark.parametrize("model_type", MODEL_TYPES)
def test_row_is_mean_hidden_state_of_its_own_frames(
    model_type, models, write_clips, extract_layer, capfd
):
    rng_state, model = torch.get_rng_state(), models / model_type
    paths = write_clips(generate_noise(2, seed=1), generate_noise(0.5))
    layers = [extract_layer(paths, model, layer)[0] for layer in range(3)]
    assert torch.get_rng_state().equal(rng_state)
    assert capfd.readouterr() == ("", "")

    network = transformers.AutoModel.from_pretrained(model)
    preprocessor = transformers.AutoFeatureExtractor.from_pretrained(model)
    inputs = preprocessor(generate_noise(0.5), sampling_rate=16000, return_tensors="pt")
    network = network.encoder if model_type == "whisper" else network
    states = network(**inputs, output_hidden_states=True).hidden_states

    assert LayerExtractor(model).layer_count == 3
    assert LayerExtractor(model).get_layer_columns(1) == [f"layer1[{i}]" for i in range(8)]
    for vectors, state in zip(layers, states, strict=True):
        assert vectors[1] == pytest.approx(state[0, :25].mean(dim=0).tolist(), abs=1e-5)


@pytest.mark.parametrize("model_type", MODEL_TYPES[:3])
def test_last_layer_includes_final_layer_norm(model_type, tmp_path, write_clips, extract_layer):
    network, preprocessor = build_model(model_type, do_stable_layer_norm=True)
    for component in (network, preprocessor):
        component.save_pretrained(tmp_path / "large")
    inputs = preprocessor(generate_noise(1), sampling_rate=16000, return_tensors="pt")
    expected = network.eval()(**inputs).last_hidden_state[0].mean(dim=0).tolist()
    (vector,), _ = extract_layer(write_clips(generate_noise(1)), tmp_path / "large")
    assert vector == pytest.approx(expected, abs=1e-5)


def compute_reference_states(model, samples):
    """Run transformers on one clip. The shape is (layer_count, frame_count, width)."""
    network = transformers.AutoModel.from_pretrained(model)
    preprocessor = transformers.AutoFeatureExtractor.from_pretrained(model)
    inputs = preprocessor(samples, sampling_rate=16000, return_tensors="pt")
    is_whisper = network.config.model_type == "whisper"
    outputs = (network.encoder if is_whisper else network)(**inputs, output_hidden_states=True)
    states = [*outputs.hidden_states[:-1], outputs.last_hidden_state]
    return torch.cat(states)[:, : -(-len(samples) // 320)].detach().numpy()


def collect_frames(clips, extractor, layers):
    items = [[] for _ in clips["path"]]
    options = {"settings": FeatureSettings(), "lowest_rate": None, "workers": None}
    for index, item in stream_layer_frames(pd.DataFrame(clips), extractor, layers, **options):
        items[index].append(item)
    return items


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=requires_cuda)])
@pytest.mark.parametrize(
    ("model_type", "options"),
    [
        *((model_type, {}) for model_type in MODEL_TYPES),
        (
            "wav2vec2",
            {"feat_extract_norm": "layer", "do_stable_layer_norm": True, "conv_bias": True},
        ),
        ("wavlm", {"conv_bias": True, "feat_extract_activation": "relu"}),
        ("hubert", {"conv_pos_batch_norm": True}),
    ],
)
def test_values_do_not_depend_on_batch(
    model_type, options, device, tmp_path, write_clips, monkeypatch
):
    from mi_lightning.features.extractors import speech_model

    torch.manual_seed(0)
    network, preprocessor = build_model(model_type, **options)
    # Normalization layers start as the identity, which would hide a mistake in applying them.
    for parameter in network.parameters():
        if parameter.ndim == 1:
            parameter.data += 0.2 * torch.randn_like(parameter)
    for component in (network, preprocessor):
        component.save_pretrained(tmp_path / "model")
    for kind in ("CPU", "GPU"):
        monkeypatch.setattr(speech_model, f"{kind}_BATCH_SECONDS", 100)
        monkeypatch.setattr(speech_model, f"{kind}_MIN_LENGTH_RATIO", 0)
    signals = [generate_noise(0.31) / 9, generate_noise(1, seed=1), generate_noise(0.62, seed=2)]
    paths = write_clips(*signals)
    extractor = LayerExtractor(tmp_path / "model", device, tmp_path, pooling="mean_std")
    batch_sizes = []
    extractor._model.network.register_forward_hook(
        lambda _, __, output: batch_sizes.append(len(output.last_hidden_state))
    )

    table = extract(paths, extractor.columns, tmp_path, extractors=[extractor])
    items = collect_frames({"path": paths}, extractor, [2, 0])

    assert set(batch_sizes) == {1 if "conv_pos_batch_norm" in options else 3}
    for row, (signal, (frames, _)) in enumerate(zip(signals, items, strict=True)):
        expected = compute_reference_states(tmp_path / "model", signal)
        np.testing.assert_allclose(frames.states, expected[[2, 0]], atol=1e-4)
        for infix, statistic in {"": np.mean, "_std": np.std}.items():
            actual = table.iloc[row][[f"layer1{infix}[{index}]" for index in range(8)]]
            assert actual.tolist() == pytest.approx(statistic(expected[1], axis=0), abs=2e-5)


@pytest.mark.parametrize(("model_type", "first_time"), [("hubert", 0.0125), ("whisper", 0)])
def test_frames_have_file_times_and_pool_over_chunks(
    model_type, first_time, models, tmp_path, write_clips, monkeypatch
):
    monkeypatch.setattr(batching, "MAX_CHUNK_SECONDS", 1)
    monkeypatch.setattr(batching, "SORT_WINDOW_SECONDS", 0.5)
    (path,) = write_clips(np.r_[generate_noise(1), generate_noise(1) * np.hanning(16000) ** 8])
    extractor = LayerExtractor(models / model_type, pooling="mean_std")
    clips = {"path": [path, path, tmp_path / "absent.wav"], "start": [0, 0.5, 0], "end": [2, 1, 1]}
    (first, second, metadata), (segment, _), problem = collect_frames(clips, extractor, [1])

    assert isinstance(metadata, ClipMetadata)
    assert problem == ["does not exist"]
    for frames, start in [(first, 0), (second, 1), (segment, 0.5)]:
        indices = np.arange(frames.states.shape[1])
        assert frames.times == pytest.approx(start + first_time + 0.02 * indices)
    states = np.r_[first.states[0], second.states[0]]
    pooled = extract(path, extractor.get_layer_columns(1), tmp_path, extractors=[extractor])
    expected = [*states.mean(axis=0), *states.std(axis=0)]
    assert pooled.iloc[0, :16].tolist() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_batches_hold_each_chunk_once_within_limits(seed, monkeypatch):
    monkeypatch.setattr(batching, "SORT_WINDOW_SECONDS", 300)
    lengths = np.random.default_rng(seed).integers(1, 300, 200)
    chunks = [AudioChunk(index, 0, np.zeros(length), 10) for index, length in enumerate(lengths)]
    batches = list(batch_chunks(chunks, BatchLimits(25, 0.8)))

    assert sorted(chunk.clip_index for batch in batches for chunk in batch) == list(range(200))
    assert max(map(len, batches)) > 1
    for durations in ([chunk.duration for chunk in batch] for batch in batches):
        assert len(durations) == 1 or len(durations) * max(durations) <= 25
        assert min(durations) >= 0.8 * max(durations)


def test_workers_decode_same_clips_in_order(vowel_paths, write_clips, tmp_path, monkeypatch):
    monkeypatch.setattr(clip_reader, "PREFETCH_CLIP_COUNT", 5)
    paths = [*write_clips(generate_noise(61)), tmp_path / "absent.wav", *vowel_paths]
    sources = list_clip_sources(pd.DataFrame({"path": paths}), FeatureSettings(), None)
    serial, parallel = (
        [
            (index, item.untrimmed_samples.tobytes() if hasattr(item, "analysis") else item)
            for index, item in clip_reader.read_clips(sources, workers)
        ]
        for workers in (1, 2)
    )
    assert parallel == serial
    assert len(serial) == 2 * len(paths) - 1


def test_forward_pass_disables_tf32_and_restores_it(models):
    model = LayerExtractor(models / "hubert")._model
    precisions = [torch.backends.cudnn.conv.fp32_precision]
    model.network.register_forward_pre_hook(
        lambda *_: precisions.append(torch.backends.cudnn.conv.fp32_precision)
    )
    list(model.stream_moments([AudioChunk(0, 0.0, generate_noise(0.2), 16000)]))
    assert [*precisions, torch.backends.cudnn.conv.fp32_precision] == ["tf32", "ieee", "tf32"]


@pytest.mark.parametrize("model_type", ["hubert", "whisper"])
def test_long_clip_is_mean_of_its_chunks(model_type, models, write_clips, extract_layer):
    paths = write_clips(np.r_[generate_noise(16), generate_noise(16, seed=1) / 50]) * 3
    (whole, first, second), _ = extract_layer(
        paths, models / model_type, start=[np.nan, np.nan, 16], end=[np.nan, 16, np.nan]
    )
    assert whole == pytest.approx((first + second) / 2, abs=1e-6)
    assert not np.allclose(first, second)


def test_unusable_clips_are_missing_with_problem(models, write_clips, extract_layer):
    paths = write_clips(*map(generate_noise, [0.1, 0.01]), np.zeros(9000), *[generate_noise(1)] * 3)
    paths[3].write_text("not audio")
    paths[4].unlink()
    vectors, problems = extract_layer(paths, models / "hubert", start=[0, 0, 0, 0, 0, 5])

    causes = ["shorter", "silent", "damaged", "does not exist", "no audio"]
    assert all(cause in text for cause, text in zip(causes, problems.iloc[1:], strict=True))
    assert np.isnan(vectors[:, 0]).tolist() == [False] + [True] * 5
    assert problems.isna().sum() == 1


def test_layers_use_channel_of_each_row(models, write_clips, extract_layer):
    first, second = generate_noise(1), generate_noise(1, seed=1)
    stereo, *mono = write_clips(np.c_[first, second], first, second)
    vectors, _ = extract_layer([stereo, stereo, *mono], models / "hubert", channel=[0, 1, 0, 0])
    np.testing.assert_allclose(vectors[:2], vectors[2:], equal_nan=False)


def test_narrow_band_job_hides_upper_band(models, write_clips, write_audio, extract_layer):
    tone = np.sin(2 * np.pi * 6000 * np.arange(16000) / 16000) * np.hanning(16000) / 2
    paths = write_clips(generate_noise(1), generate_noise(1) + tone)
    wide, _ = extract_layer(paths, models / "hubert")
    paths.append(write_audio("8k.wav", generate_noise(1), 8000))
    narrow, _ = extract_layer(paths, models / "hubert")

    assert np.ptp(narrow[:2], axis=0).max() < 1e-3 < np.ptp(wide, axis=0).max()


def test_one_pass_caches_all_layers_for_process_without_torch(
    models, tmp_path, write_clips, extract_layer
):
    paths = write_clips(generate_noise(1))
    extract_layer(paths, models / "wavlm", layer=0)
    script = """if True:
        import sys
        from mi_lightning import extract
        from mi_lightning.features.extractors.pretrained import LayerExtractor
        extractors = [LayerExtractor(sys.argv[1])]
        print(extract("0.wav", "layer2[0]", ".", extractors=extractors).iloc[0, 0])
        assert not {"torch", "transformers"} & set(sys.modules)
    """
    output = subprocess.check_output([sys.executable, "-c", script, models / "wavlm"], cwd=tmp_path)

    expected, _ = extract_layer(paths, models / "wavlm", cache_dir=tmp_path / "empty")
    assert float(output) == pytest.approx(expected[0, 0], abs=1e-5)


def test_retrained_weights_invalidate_cache(models, tmp_path, write_clips, extract_layer):
    paths = write_clips(generate_noise(1))
    model = shutil.copytree(models / "hubert", tmp_path / "own")
    original, description = extract_layer(paths, model)[0], LayerExtractor(model).describe_model()
    build_model("hubert")[0].save_pretrained(model)

    assert not np.allclose(extract_layer(paths, model)[0], original)
    assert LayerExtractor(model).describe_model()["revision"] != description["revision"]


def test_version_depends_on_revision_and_transformers(models, mock_hub, monkeypatch):
    extractor = LayerExtractor("lab/hubert")
    assert extractor.describe_model() == {
        "name": "lab/hubert",
        "revision": REVISION,
        "transformers_version": transformers.__version__,
    }
    assert extractor.version != LayerExtractor(models / "hubert").version
    monkeypatch.setattr("mi_lightning.cache.version", lambda library: "99")
    monkeypatch.setattr(
        pretrained, "compute_code_version", pretrained.compute_code_version.__wrapped__
    )
    assert LayerExtractor("lab/hubert").version != extractor.version


def test_named_model_is_downloaded_once_without_telemetry(mock_hub):
    assert LayerExtractor("lab/hubert").layer_count == LayerExtractor("lab/hubert").layer_count == 3
    assert mock_hub == ["config.json", "preprocessor_config.json", "model.safetensors"]


def test_sharded_model_is_downloaded_and_loaded(models, mock_hub, write_clips, extract_layer):
    paths = write_clips(generate_noise(1))
    vectors, _ = extract_layer(paths, "lab/sharded")
    assert sum(filename.endswith(".safetensors") for filename in mock_hub) > 1
    np.testing.assert_allclose(vectors, extract_layer(paths, models / "hubert")[0], equal_nan=False)


def test_dropped_download_is_input_error_and_resumes(mock_hub, monkeypatch):
    import huggingface_hub as hub

    def drop_second_shard(name, filename, revision, download_file=hub.hf_hub_download):
        if filename.startswith("model-00002"):
            raise RuntimeError("peer closed connection")
        return download_file(name, filename, revision)

    with monkeypatch.context() as patch:
        patch.setattr(hub, "hf_hub_download", drop_second_shard)
        with pytest.raises(InputError, match=r"run again\. \(peer closed connection"):
            LayerExtractor("lab/sharded")
    assert LayerExtractor("lab/sharded").layer_count == 3
    assert len(set(mock_hub)) == len(mock_hub)


@pytest.mark.parametrize("filename", ["model.safetensors", "pytorch_model.bin"])
@pytest.mark.parametrize(
    ("content", "message"),
    [("version https://git-lfs.github.com/spec/v1\n", "git lfs pull"), ("<html>", "Cannot load")],
)
def test_invalid_weights_file_is_input_error(
    filename, content, message, models, tmp_path, write_clips, extract_layer
):
    (tmp_path / "own").mkdir()
    shutil.copy(models / "hubert/config.json", tmp_path / "own")
    (tmp_path / "own" / filename).write_text(content)
    with pytest.raises(InputError, match=message):
        extract_layer(write_clips(generate_noise(1)), tmp_path / "own")


@pytest.mark.parametrize(
    ("change", "message"),
    [({"model_type": "bert"}, "type bert"), ({"num_hidden_layers": 3}, "lacks weights")],
)
def test_unsupported_or_incomplete_model_is_rejected(
    change, message, models, tmp_path, write_clips, extract_layer
):
    config_path = shutil.copytree(models / "hubert", tmp_path / "own") / "config.json"
    config_path.write_text(json.dumps(json.loads(config_path.read_text()) | change))
    with pytest.raises(InputError, match=message):
        extract_layer(write_clips(generate_noise(1)), config_path.parent)


def test_invalid_arguments_name_their_cause(models, tmp_path, monkeypatch):
    with pytest.raises(InputError, match=r"no layer 3\. Choose from 0 to 2"):
        LayerExtractor(models / "hubert").get_layer_columns(3)
    with pytest.raises(InputError, match="pooling"):
        LayerExtractor(models / "hubert", pooling="max")
    with pytest.raises(InputError, match="no readable config"):
        LayerExtractor(tmp_path)
    with pytest.raises(InputError, match="no model directory"):
        LayerExtractor(tmp_path / "absent")
    monkeypatch.setattr(model_files, "find_spec", lambda name: None)
    with pytest.raises(InputError, match="`models` extra"):
        LayerExtractor(models / "hubert")

"""Locate a pretrained speech model on disk, downloading it once if it is given by name."""

import json
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from mi_lightning.errors import InputError

MODEL_TYPES = ("wav2vec2", "hubert", "wavlm", "whisper")
PREPROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")
SHARD_INDEX_SUFFIX = ".index.json"
# In the order in which transformers looks for them.
WEIGHT_FILES = tuple(
    name + suffix
    for name in ("model.safetensors", "pytorch_model.bin")
    for suffix in ("", SHARD_INDEX_SUFFIX)
)
LFS_POINTER_SIGNATURE = b"version https://git-lfs"


@dataclass(frozen=True)
class ModelFiles:
    """A model on disk.

    Attributes:
        paths: The files in `directory` that determine the model's output.
        revision: The commit on Hugging Face, or None for a user's own directory.
        layer_count: The number of hidden states, the transformer's input included.
        width: The size of each hidden state.
    """

    directory: Path
    paths: list[Path]
    revision: str | None
    layer_count: int
    width: int


def find_model(model: str | Path) -> ModelFiles:
    """Resolve a directory or a Hugging Face name. A downloaded model needs no network."""
    if find_spec("transformers") is None:
        raise InputError(
            "Pretrained models need the `models` extra. Run `uv sync --extra models` or "
            "`pip install -e '.[models]'` in the checkout."
        )
    directory, revision = Path(model).expanduser(), None
    if not directory.is_dir():
        directory = _download_model(str(model))
        revision = directory.name
    layer_count, width = _read_output_shape(directory, str(model))
    weight_paths = [directory / name for name in _list_weight_files(directory, str(model))]
    for path in weight_paths:
        if not path.is_file():
            raise InputError(f"{model} lacks the shard {path.name}. Copy the whole model again.")
        with path.open("rb") as file:
            if file.read(len(LFS_POINTER_SIGNATURE)) == LFS_POINTER_SIGNATURE:
                raise InputError(
                    f"{path} is a Git LFS pointer, not the weights. Run `git lfs pull` there."
                )
    config_paths = [directory / name for name in ("config.json", *PREPROCESSOR_FILES)]
    paths = [*filter(Path.is_file, config_paths), *weight_paths]
    return ModelFiles(directory, paths, revision, layer_count, width)


def _read_json(path: Path, model: str) -> dict[str, Any]:
    try:
        return json.loads(path.read_bytes())
    except OSError, ValueError:
        raise InputError(
            f"{model} has no readable {path.name}. Name a directory that save_pretrained wrote."
        ) from None


def _read_output_shape(directory: Path, model: str) -> tuple[int, int]:
    config = _read_json(directory / "config.json", model)
    if (model_type := config.get("model_type")) not in MODEL_TYPES:
        raise InputError(
            f"{model} is a model of type {model_type}. Choose from: {', '.join(MODEL_TYPES)}."
        )
    if model_type == "whisper":
        return 1 + config["encoder_layers"], config["d_model"]
    return 1 + config["num_hidden_layers"], config["hidden_size"]


def _list_weight_files(directory: Path, model: str) -> list[str]:
    """Return the name of the weights file, or the names of all its shards."""
    for name in WEIGHT_FILES:
        if (directory / name).is_file():
            if not name.endswith(SHARD_INDEX_SUFFIX):
                return [name]
            return sorted(set(_read_json(directory / name, model)["weight_map"].values()))
    raise InputError(f"{model} has no weights: expected one of {', '.join(WEIGHT_FILES)}.")


def _download_model(name: str) -> Path:
    """Return the snapshot directory of `name`, after downloading any file that it lacks."""
    config_path = _download_file(name, "config.json")
    if config_path is None:
        raise InputError(f"{name} has no config.json, so it is not a transformers model.")
    directory = config_path.parent
    # Refuse another type of model before downloading its weights.
    _read_output_shape(directory, name)
    for alternatives in (PREPROCESSOR_FILES, WEIGHT_FILES):
        if not any((directory / filename).is_file() for filename in alternatives):
            any(_download_file(name, filename, directory.name) for filename in alternatives)
    for filename in _list_weight_files(directory, name):
        _download_file(name, filename, directory.name)
    return directory


def _download_file(name: str, filename: str, revision: str | None = None) -> Path | None:
    """Return the local path of one file of a model, or None if the model has no such file."""
    from huggingface_hub import constants, errors, hf_hub_download, try_to_load_from_cache

    was_disabled, constants.HF_HUB_DISABLE_TELEMETRY = constants.HF_HUB_DISABLE_TELEMETRY, True
    try:
        path = try_to_load_from_cache(name, filename, revision=revision)
        if path is None:
            path = hf_hub_download(name, filename, revision=revision)
    except errors.RemoteEntryNotFoundError:
        return None
    except errors.HFValidationError:
        raise InputError(f"There is no model directory {name}.") from None
    except Exception as error:
        # A dropped connection raises the errors of the HTTP client or of the Xet client, which
        # have no narrower base class in common.
        cause = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise InputError(
            f"{name} is not a directory, and its {filename} could not be downloaded from Hugging "
            f"Face. Check the name and the connection, then run again. ({cause})"
        ) from error
    finally:
        constants.HF_HUB_DISABLE_TELEMETRY = was_disabled
    return Path(path) if isinstance(path, str) else None

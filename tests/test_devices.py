import pytest
import torch

from mi_lightning.devices import select_device
from mi_lightning.errors import InputError


def mock_gpus(monkeypatch, cuda_count, has_mps):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: cuda_count)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: has_mps)


@pytest.mark.parametrize(
    ("name", "prefer_gpu", "cuda_count", "has_mps", "expected"),
    [
        ("auto", True, 0, False, "cpu"),
        ("auto", True, 2, False, "cuda:0"),
        ("auto", True, 0, True, "mps"),
        ("auto", False, 2, False, "cpu"),
        ("cpu", True, 2, False, "cpu"),
        ("cuda", False, 2, False, "cuda:0"),
        (torch.device("cuda:1"), False, 2, False, "cuda:1"),
    ],
)
def test_select_device_uses_gpu_if_requested_or_preferred(
    monkeypatch, name, prefer_gpu, cuda_count, has_mps, expected
):
    mock_gpus(monkeypatch, cuda_count, has_mps)

    assert select_device(name, prefer_gpu=prefer_gpu) == expected


@pytest.mark.parametrize("name", ["cuda:1", "mps", "gpu"])
def test_select_device_lists_choices_for_unavailable_device(monkeypatch, name):
    mock_gpus(monkeypatch, 1, False)
    with pytest.raises(InputError, match=f"{name}.*auto, cpu, cuda"):
        select_device(name, prefer_gpu=True)

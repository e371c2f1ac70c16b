"""The speed of `estimate`: against plain training, by rows, on wide input and on tokens."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
from sklearn.metrics import mutual_info_score

from benchmarks import cases, design_families, families
from benchmarks.harness import Comparison, Timing, measure_call, print_comparisons
from benchmarks.plain_training import train_ensemble
from mi_lightning import estimate

MAX_DENSE_SECONDS = 60


def time_estimate(
    sampler: families.Sampler, row_count: int, *, published: bool = False
) -> Timing[float]:
    """Time one sample. The value is the estimate's error."""
    sample = sampler(np.random.default_rng(0), row_count)

    def compute_error() -> float:
        result = estimate(sample.x, sample.y, sample.groups, published=published, **sample.design)
        return abs(result.mi - sample.truth)

    return measure_call(compute_error, repeats=3 if row_count <= 1000 else 1)


def compare_token_counts(row_count: int, token_count: int, min_speedup: float | None) -> Comparison:
    rng = np.random.default_rng(0)
    token = rng.integers(token_count, size=row_count // 2).repeat(2)
    phone = np.where(rng.random(row_count) < 0.7, token, rng.integers(60, size=row_count)) % 60
    arguments = (
        pd.Categorical(token),
        pd.Categorical(phone),
        np.arange(row_count) * 200 // row_count,
    )
    return Comparison(
        f"{row_count:,} frames, {token_count:,} tokens, 60 phones",
        measure_call(lambda: estimate(*arguments), repeats=2),
        "mutual_info_score",
        measure_call(lambda: mutual_info_score(token, phone), repeats=3),
        min_speedup,
    )


def run_comparisons() -> Iterator[Comparison]:
    # First, so that torch does not count towards the peak memory.
    yield compare_token_counts(100_000, 16_384, None)
    yield compare_token_counts(1_000_000, 16_384, 1 / 20)

    independent, clustered = families.build_gaussian(2), families.build_gaussian(2, icc=0.5)
    confounded = design_families.change_sample(clustered, design_families.add_confounders)
    sample = independent(np.random.default_rng(0), 500)
    training = measure_call(lambda: train_ensemble(sample.x, sample.y), repeats=2)
    for name, sampler in (
        ("500 rows", independent),
        ("24 speakers", clustered),
        ("3 covariates", confounded),
    ):
        yield Comparison(
            f"estimate, {name}", time_estimate(sampler, 500), "a plain PyTorch loop", training, 2
        )
    with_published = time_estimate(independent, 500, published=True)
    yield Comparison(
        "with the published estimates", with_published, "a plain PyTorch loop", training
    )

    for name, sampler in (
        ("Gaussian", independent),
        ("curved", families.pad_with_noise(cases.SHAPES["parabola"])),
    ):
        previous = time_estimate(sampler, 500)
        for row_count in 5000, 50_000:
            timing = time_estimate(sampler, row_count)
            workload = f"{name}, {row_count:,} rows, error {timing.value:.3f}"
            yield Comparison(workload, timing, f"{row_count // 10:,} rows", previous, 1 / 10)
            previous = timing

    narrow = time_estimate(independent, 1000)
    yield Comparison(
        "768 x 768, 1,000 rows", time_estimate(families.build_embeddings(2), 1000), "9 x 32", narrow
    )
    for name in "five Gaussians, 32 x 32", "Cauchy, 32 x 32":
        timing = time_estimate(cases.DENSE[name].sampler, cases.DENSE[name].row_count)
        limit = replace(timing, seconds=MAX_DENSE_SECONDS, cpu_seconds=MAX_DENSE_SECONDS)
        yield Comparison(f"{name}, error {timing.value:.2f}", timing, "the limit", limit, 1)


if __name__ == "__main__":
    print_comparisons(run_comparisons())

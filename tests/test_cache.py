from mi_lightning import cache


def test_code_version_covers_subpackages_and_libraries(tmp_path, monkeypatch):
    compute_code_version = cache.compute_code_version.__wrapped__
    monkeypatch.setattr(cache, "_PACKAGE_DIRECTORY", tmp_path)
    (tmp_path / "features/extractors").mkdir(parents=True)
    versions = []
    for name, source in [("features/extractors/a", "1"), ("features/extractors/a", "2"), ("b", "")]:
        (tmp_path / f"{name}.py").write_text(source)
        versions.append(compute_code_version("mi_lightning.features"))

    assert versions[0] != versions[1] == versions[2]
    assert compute_code_version("mi_lightning.features", libraries=("numpy",)) != versions[2]
    assert list(cache.get_library_versions("numpy", "not-installed")) == ["numpy"]

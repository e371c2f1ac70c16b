"""Convert a stored result.json to the current format, in memory. The file is never rewritten.

The constants here describe release 1.0.0, so they do not follow later changes to the package.
"""

import os
import re
from pathlib import PurePath

from mi_lightning.estimates import ALPHA, decide_verdict
from mi_lightning.task_results import DEPENDENT_VERDICTS, JsonObject

FORMAT_1_ESTIMATOR = "calibrated-1.0.0"
_LABEL_PREFIX = "label:"
_OWN_DATASETS = ("folder", "manifest", "table")
_PERMUTATIONS = 199
_JOINED_NOTE_PREFIX = "Rows of different corpora were shuffled and joined by position."
_PAPER_DIMENSIONS = ("emotional", "linguistic", "pathological")
_COLUMN_PATTERN_BY_EXTRACTOR = {
    "energy": r"rms_|duration|speaking_rate",
    "formant": r"[fb][123]_",
    "gemaps": r"loudness_|alpha_ratio|hammarberg|slope_|h1_h2",
    "pitch": r"f0_",
    "spectral": r"mfcc|delta|accel|centroid_|flux_|rolloff_",
    "voice": r"jitter_|shimmer_|hnr",
}
_CORRECTED_NOTE = (
    "This result was stored by release 1.0.0. The report corrects verdicts or leaks that it "
    "concluded wrongly from its own estimates, so they differ from those in result.json."
)


def migrate_format_1(stored: JsonObject) -> JsonObject:
    """Return the format 2 form of a format 1 result. No estimate changes."""
    settings, samples = stored["settings"], stored.get("samples")
    own_data = stored["datasets"] in _OWN_DATASETS
    variables = _build_variables(stored)
    columns = [column for variable in variables.values() for column in variable["columns"]]
    migrated: JsonObject = stored | {
        "estimator": "paper" if stored["protocol"] == "paper" else FORMAT_1_ESTIMATOR,
        "own_data": own_data,
        "source_format": 1,
        "skipped": _shorten_paths(stored["skipped"]),
        "variables": variables,
        "where": {name: _to_list(values) for name, values in settings["where"].items()},
        "corpora": [each | {"subsampled": each["rows"] == samples} for each in stored["corpora"]],
        "extractors": [
            extractor
            for extractor, pattern in _COLUMN_PATTERN_BY_EXTRACTOR.items()
            if stored.get("analysis") and any(re.match(pattern, column) for column in columns)
        ],
    }
    if len(stored["corpora"]) == 1:
        migrated["corpora"][0]["skipped"] = len(stored["skipped"])
    if own_data:
        # Format 1 counted skipped rows by every manifest column, private ones included.
        named = {"speaker", *columns, *stored["given"], *settings["where"]}
        migrated["losses"] = {name: n for name, n in stored["losses"].items() if name in named}

    if stored["task"] == "estimate":
        return migrated | _describe_estimate(stored, stored)
    migrated["estimates"] = [_describe_estimate(e, stored) | e for e in stored["estimates"]]
    corrected = migrated | _correct_conclusions(migrated)
    if corrected != migrated:
        corrected["notes"] = [_CORRECTED_NOTE, *stored["notes"]]
    if stored["task"] == "audit":
        corrected |= {"codes": _list_codes(stored), "intended": _resolve_intended(stored)}
    return corrected


def _shorten_paths(skipped: list[dict[str, str]]) -> list[dict[str, str]]:
    """Make absolute paths start at the deepest directory that holds them all."""
    directories = [
        path.parent for item in skipped if (path := PurePath(item["path"])).is_absolute()
    ]
    if not directories or (root := PurePath(os.path.commonpath(directories)).parent) == root.parent:
        return skipped
    return [{key: text.replace(f"{root}{os.sep}", "") for key, text in i.items()} for i in skipped]


def _to_list(value: str | list[str]) -> list[str]:
    return [value] if isinstance(value, str) else value


def _build_variables(stored: JsonObject) -> dict[str, JsonObject]:
    columns = stored.get("columns", {})
    if stored["task"] == "estimate":
        columns = {stored[axis]: columns.get(axis, []) for axis in ("x", "y")}
    elif stored["task"] == "attribution":
        columns = columns | {"source+filter": columns["source"] + columns["filter"]}
    return {
        name: {
            "columns": names,
            "categorical": name.startswith(_LABEL_PREFIX),
            "layer": int(match[1]) if (match := re.fullmatch(r"layer:(\d+)", name)) else None,
        }
        for name, names in columns.items()
    }


def _describe_estimate(estimate: JsonObject, stored: JsonObject) -> JsonObject:
    """Return the fields of an estimate that format 1 left implicit."""
    if stored["protocol"] == "calibrated":
        if "p_adjusted" in estimate:
            return {}
        # Several strata combine into a p-value below the floor of one.
        p_floor = 1 / (_PERMUTATIONS + 1) if len(estimate.get("strata", ())) == 1 else None
        return {"permutations": _PERMUTATIONS, "p_floor": p_floor}
    joined = any(note.startswith(_JOINED_NOTE_PREFIX) for note in stored["notes"])
    if stored["task"] == "estimate":
        return {"joined_by_position": joined}
    # Source and filter came from the corpus of the first dimension.
    target = next(each for each in stored["attribution"] if each["target"] == estimate["y"])
    return {
        "joined_by_position": joined and estimate["y"] in _PAPER_DIMENSIONS[1:],
        "rows": target["rows"],
        "speakers": stored["speakers"],
    }


def _correct_conclusions(result: JsonObject) -> JsonObject:
    """Return the keys whose conclusions release 1.0.0 could draw wrongly, decided again."""
    if result["task"] == "attribution":
        infinite_targets = {
            estimate["y"]
            for estimate in result["estimates"]
            if estimate.get("verdict") == "infinite" and estimate["x"] in ("source", "filter")
        }
        return {
            "attribution": [
                each | {"verdict": "infinite"} if each["target"] in infinite_targets else each
                for each in result["attribution"]
            ]
        }
    estimates = [_correct_verdict(estimate) for estimate in result["estimates"]]
    if result["task"] != "audit":
        return {"estimates": estimates}
    intended, listed = _resolve_intended(result), {(e["x"], e["y"]) for e in result["leaks"]}
    missed_leaks = [
        estimate
        for estimate in estimates
        if estimate["verdict"] in DEPENDENT_VERDICTS
        and estimate["y"] not in intended.get(estimate["x"], [estimate["y"]])
        and (estimate["x"], estimate["y"]) not in listed
    ]
    return {"estimates": estimates, "leaks": result["leaks"] + missed_leaks}


def _correct_verdict(estimate: JsonObject) -> JsonObject:
    """A pair that failed Holm's correction was `none_found`, however high its interval lay."""
    if estimate["verdict"] == "infinite" or estimate["p_adjusted"] < ALPHA:
        return estimate
    if estimate["p_value"] >= ALPHA:
        return estimate
    verdict = decide_verdict(
        mi=estimate["mi"],
        high=estimate["high"],
        p_value=estimate["p_adjusted"],
        entropy=estimate["entropy"],
    )
    return estimate | {"verdict": verdict}


def _list_codes(stored: JsonObject) -> list[str]:
    return [name for name in stored["columns"] if not name.startswith(_LABEL_PREFIX)]


def _resolve_intended(stored: JsonObject) -> dict[str, list[str]]:
    """Match the `intended` setting, which may differ in case and spacing, to variable names."""

    def normalize_name(name: str) -> str:
        return re.sub(r"[\W_]+", "", name.removeprefix(_LABEL_PREFIX).casefold())

    labels = [name for name in stored["columns"] if name.startswith(_LABEL_PREFIX)]
    stated = {
        normalize_name(code): {normalize_name(label) for label in _to_list(purposes)}
        for code, purposes in stored["settings"]["intended"].items()
    }
    return {
        code: [label for label in labels if normalize_name(label) in stated[normalize_name(code)]]
        for code in _list_codes(stored)
        if normalize_name(code) in stated
    }

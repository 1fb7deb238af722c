"""What earlier releases stored, in today's terms. Nothing here may change unless the code that it mirrors has."""

import collections
import io
import pickle
import sys
from typing import Any

_NOTHING_SKIPPED: dict[str, Any] = {"count": 0, "first": None, "first_good": (0, 0), "leading": []}

# Versions 1 and 2 fingerprinted our own objects by class name and attributes. By a format's `options`, these were:
_TEXT = ("encoding", "errors", "skip", "options")
_FORMATS = {
    "lines": ("LinesFormat", (*_TEXT, "delimiter", "nuls_expected", "start", "group", "looks_back")),
    "csv": ("CsvFormat", (*_TEXT, "sep", "header", "quoting", "comment", "dicts", "skipinitialspace")),
    "jsonl": ("JsonlFormat", _TEXT),
    "blocks": ("BlocksFormat", ("options", "_layout")),
    "records": ("RecordsFormat", ("options", "_layout")),
    "npy": ("NpyFormat", ()),
}
_EMPTY_STATS = {"workers": [], "elapsed": 0.0, "_began": 0.0, "_offsets": [0], "_stints": []}
_Step = collections.namedtuple("Step", "function filters")  # type: ignore[name-match]
_Quoting = collections.namedtuple("Quoting", "quote escape")  # type: ignore[name-match]


def upgrade_header(stored: dict[str, Any], ours: dict[str, Any]) -> dict[str, Any]:
    """The header, with whatever its version lacked."""
    lacking: dict[str, Any] = {"entries": [], "bad": _NOTHING_SKIPPED, "begun": [], "counts": None, "finished": False}
    lacking |= {"exchanges": "", "spill": []}
    stored = lacking | {"hash_seed": ours["hash_seed"]} | stored
    if stored["version"] < 3:  # a file on the Hub had neither a time nor a digest
        for was, now in zip(stored["inputs"], ours["inputs"], strict=False):
            if was[2:] == [0, 0]:
                was[3] = now[3]
    return stored


def upgrade_state(pickled: Any, version: int) -> tuple[Any, list[Any], Any]:
    """A sink's state, the reports that were waiting for their turn, and what the finished stages left."""
    return (pickled, [], None) if version < 3 else pickled


def released_state(value: Any) -> object:
    """The attributes that versions 1 and 2 saw in one of our objects that has a `__fingerprint__`."""
    if type(value).__name__ != "Source":
        return _EMPTY_STATS if type(value).__name__ == "ScanStats" else value.__fingerprint__()
    format, (_, paths, steps, shards) = vars(value)["_pipeline"].format, value.__fingerprint__()
    steps = tuple(_Step(function, method == "filter") for method, function, *_ in steps)
    optional = {"_steps": steps, "_shards": shards}
    return {"_format": _released_format(format), "_paths": paths} | {
        key: held for key, held in optional.items() if held
    }


def _released_format(format: Any) -> object:
    name, attributes = _FORMATS.get(format.options.partition("(")[0], ("Format", ("options",)))
    state = {key: held for key, held in vars(format).items() if key in attributes}
    if state.get("quoting"):
        state["quoting"] = _Quoting(*state["quoting"])
    if layout := state.get("_layout"):
        sizes = {"start": layout.start, "record_bytes": layout.record_bytes}
        rows = {"dtype": layout.dtype, "row_shape": layout.row_shape} if name == "RecordsFormat" else {}
        state["_layout"] = _stand_in("ArrayLayout" if rows else "BlocksLayout", sizes | rows)
    return _stand_in(name, state)


def _stand_in(class_name: str, state: dict[str, Any]) -> object:
    vars(instance := type(class_name, (), {})()).update(state)
    return instance


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.startswith("blockalloc.") and name.partition(".")[0] in sys.modules["blockalloc"].__all__:
            module = "blockalloc"
        return super().find_class(module, name)


def load_state(pickled: bytes, path: str) -> Any:
    """A sink's state. It may hold one of our public names, pickled under the module that it had then."""
    try:
        return _Unpickler(io.BytesIO(pickled)).load()
    except Exception as error:
        error.add_note(f"while loading the partial result in the checkpoint {path}")
        raise

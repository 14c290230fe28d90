"""Which embedding model `find --setup` has chosen, and where its files are.

The daemon loads this module, which therefore imports none of the extra's libraries at its top.
"""

from importlib.util import find_spec
from pathlib import Path

import msgspec

from mcpd import paths
from mcpd.config import files
from mcpd.wire.errors import McpdError

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
TOKENIZER = "tokenizer.json"

_REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"
_DEFAULT_WEIGHTS = "onnx/model_quantized.onnx"  # 23 MB; it ranks as well as the 90 MB one.
_WEIGHTS = ("model.onnx", "onnx/model.onnx", "model_quantized.onnx", "onnx/model_quantized.onnx")


class ModelChoice(msgspec.Struct, frozen=True):
    """The content of `search/model.json`."""

    version: int
    folder: str


def has_extra() -> bool:
    return all(map(find_spec, ("onnxruntime", "tokenizers", "huggingface_hub")))


def search_folder(state: Path) -> Path:
    return state / "search"


def choice_file(state: Path) -> Path:
    return search_folder(state) / "model.json"


def chosen_folder(state: Path) -> Path:
    return Path(msgspec.json.decode(choice_file(state).read_bytes(), type=ModelChoice).folder)


def choose(state: Path, folder: Path) -> None:
    files.write_private(choice_file(state), msgspec.json.encode(ModelChoice(1, str(folder))))


def weights_in(folder: Path) -> Path:
    found = [folder / name for name in _WEIGHTS if (folder / name).is_file()]
    if not found or not (folder / TOKENIZER).is_file():
        raise McpdError(f"{folder} must hold {TOKENIZER}, and model.onnx or onnx/model.onnx")
    return found[0]


def download(state: Path) -> Path:
    """Replaces files that are there already, since `--setup` is the cure for a damaged model."""
    from huggingface_hub import hf_hub_download

    folder = search_folder(state) / "model"
    paths.make_folder(str(folder))
    try:
        for name in (TOKENIZER, _DEFAULT_WEIGHTS):
            hf_hub_download(
                DEFAULT_MODEL, name, revision=_REVISION, local_dir=folder, force_download=True
            )
    except McpdError:  # The command's --timeout has passed.
        raise
    except Exception as error:  # Each HTTP client of huggingface_hub has errors of its own.
        cause = str(error.__cause__ or error).partition("\n")[0]
        advice = "`mcpd find --setup DIR` takes a model that you have"
        raise McpdError(f"cannot download {DEFAULT_MODEL}: {cause}; {advice}") from None
    return folder

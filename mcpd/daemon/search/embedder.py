"""The process that holds the embedding model, and says how near each tool is to a query.

The daemon starts it with the state folder as its argument, and it ends with its stdin. Each line of
stdin is a JSON request, which gets one line of JSON back:

    {"server": NAME, "tools": [...]}              replaces a server's tools; the answer is null
    {"query": TEXT, "servers": [...], "count": N}  the N nearest, as [[SERVER, TOOL, COSINE], ...]

A failure ends the process, and its last line is the cause, as a JSON string.
"""

import io
import json
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy
import onnxruntime
from tokenizers import Tokenizer, Truncation

from mcpd.config import files
from mcpd.daemon.search import model
from mcpd.daemon.search.word_index import summary_of
from mcpd.wire.digest import hex_digest
from mcpd.wire.errors import McpdError

Vector = Any  # A vector is a numpy array whose norm is 1.

MAX_TOKENS = 128  # The default model was trained on no more.
MAX_CHARACTERS = 2000
MAX_SAVED = 20_000


class Encoder:
    def __init__(self, folder: Path) -> None:
        weights = model.weights_in(folder)
        self.identity = f"{weights} {weights.stat().st_size} {weights.stat().st_mtime_ns}"
        tokenizer = Tokenizer.from_file(str(folder / model.TOKENIZER))
        tokenizer.padding, tokenizer.truncation = None, Truncation(MAX_TOKENS)
        self._tokenizer = tokenizer.compile()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(weights, options, ["CPUExecutionProvider"])

    @classmethod
    def checked(cls, folder: Path) -> "Encoder":
        """Tries the model out. Any failure is an McpdError."""
        try:
            encoder = cls(folder)
            encoder.encode("a test")
        except McpdError:
            raise
        except Exception as error:  # onnxruntime and tokenizers raise plain exceptions.
            raise McpdError(f"cannot use the model in {folder}: {error}") from None
        return encoder

    def encode(self, text: str) -> Vector:
        """The mean of the tokens' vectors, which is how sentence-transformers models are read."""
        ids = self._tokenizer.encode(text[:MAX_CHARACTERS].encode("utf-8", "replace").decode()).ids
        values = {
            "input_ids": ids,
            "attention_mask": [1] * len(ids),
            "token_type_ids": [0] * len(ids),
        }
        inputs = {
            each.name: numpy.array([values[each.name]], numpy.int64)
            for each in self._session.get_inputs()
        }
        vector = numpy.atleast_2d(self._session.run(None, inputs)[0][0]).mean(axis=0)
        return vector / numpy.linalg.norm(vector)


class VectorIndex:
    """The tools' vectors, which are also kept in a disposable file, so that each is made once."""

    def __init__(self, encoder: Encoder, file: Path) -> None:
        self._encoder = encoder
        self._file = file
        self._daemon = os.getppid()
        self._tools: dict[str, tuple[list[str], Vector]] = {}  # Each server has a matrix.
        self._saved: dict[str, Vector] = {}  # A key is a digest of the model and the text.
        with suppress(Exception), numpy.load(file) as saved:  # Damage raises errors of any kind.
            self._saved = dict(zip(saved["keys"].tolist(), saved["vectors"], strict=True))

    def update(self, server: str, tools: list[dict[str, Any]]) -> None:
        self._tools.pop(server, None)
        if not tools:
            return
        known = len(self._saved)
        matrix = numpy.stack([self._vector_of(summary_of(tool)) for tool in tools])
        self._tools[server] = ([tool["name"] for tool in tools], matrix)
        if len(self._saved) > known:
            self._save(size=matrix.shape[1])

    def _vector_of(self, text: str) -> Vector:
        key = hex_digest(ascii((self._encoder.identity, text)).encode(), 24)
        vector = self._saved.pop(key, None)
        if vector is None:
            if os.getppid() != self._daemon:
                sys.exit()  # Nobody waits for the rest of a long list any more.
            vector = self._encoder.encode(text)
        self._saved[key] = vector
        return vector

    def _save(self, size: int) -> None:
        """The vectors of an earlier model may have another size, and are dropped then."""
        kept = [entry for entry in self._saved.items() if len(entry[1]) == size]
        self._saved = dict(kept[-MAX_SAVED:])
        data = io.BytesIO()
        numpy.savez(data, keys=list(self._saved), vectors=list(self._saved.values()))
        with suppress(McpdError):
            files.write_private(self._file, data.getvalue(), durable=False)

    def nearest(self, query: str, servers: list[str], count: int) -> list[tuple[str, str, float]]:
        vector = self._encoder.encode(query)
        found = []
        for server in self._tools.keys() & set(servers):
            names, matrix = self._tools[server]
            cosines = matrix @ vector
            found += [(server, names[i], float(cosines[i])) for i in cosines.argsort()[-count:]]
        return sorted(found, key=lambda entry: (-entry[2], entry))[:count]


def _serve(state: Path) -> None:
    encoder = Encoder.checked(model.chosen_folder(state))
    index = VectorIndex(encoder, model.search_folder(state) / "vectors.npz")
    for line in sys.stdin.buffer:
        request = json.loads(line)
        answer = None
        if "query" in request:
            answer = index.nearest(**request)
        else:
            index.update(**request)
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    try:
        _serve(Path(sys.argv[1]))
    except Exception as error:
        print(json.dumps(str(error)), flush=True)
        sys.exit(1)

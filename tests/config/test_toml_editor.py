"""An edit of a TOML table gives the wanted values, in whatever form the file has them."""

import json
import random
import tomllib

import pytest

from mcpd.config import toml_editor

KEYS = ["a", "b", "env", "c d", "e.f"]
VALUES = ["1", "x # y", "[z]\nq = 1", True, 1, [], ["p", "q"], [{"n": "1"}]]


def any_table(rng, depth):
    return {
        key: any_table(rng, depth - 1) if depth and rng.random() < 0.5 else rng.choice(VALUES)
        for key in rng.sample(KEYS, rng.randint(0, 4))
    }


def changed(rng, table):
    kept = {key: value for key, value in table.items() if rng.random() < 0.7}
    inner = {key: changed(rng, value) for key, value in kept.items() if isinstance(value, dict)}
    return kept | inner | (any_table(rng, 1) if rng.random() < 0.5 else {})


class Untidy:
    """Writes each table inline, with dotted keys or under a header, with comments all over."""

    def __init__(self, rng, data):
        self.rng, self.comments, self.sections = rng, [], []
        top = self.lines((), (), data)
        rng.shuffle(self.sections)
        lines = top + [line for section in self.sections for line in section]
        self.text = "\n".join(lines) + rng.choice(["", "\n"])

    def comment(self):
        if self.rng.random() < 0.7:
            return ""
        self.comments.append(f"# <{len(self.comments)}>")
        return f" {self.comments[-1]}"

    def key(self, keys):
        return ".".join(key if key.isalpha() else json.dumps(key) for key in keys)

    def value(self, value):
        if isinstance(value, dict):
            pairs = (f"{self.key([key])} = {self.value(item)}" for key, item in value.items())
            return f"{{ {', '.join(pairs)} }}"
        if isinstance(value, list):
            items = (f"{self.value(item)},{self.comment()}\n" for item in value)
            return f"[{''.join(items)}]"
        return f"'''{value}'''" if "\n" in str(value) and value[0] == "[" else json.dumps(value)

    def lines(self, header, dotted, table):
        lines = []
        for key, value in table.items():
            form = self.rng.choice(["inline", "dotted", "header"])
            keys = (*header, *dotted, key)
            if isinstance(value, dict) and form == "header":
                body = self.lines(keys, (), value)
                if body or not value or self.rng.random() < 0.5:
                    self.sections.append([f"[{self.key(keys)}]{self.comment()}", *body])
                    self.sections[-1].append(self.comment())
            elif isinstance(value, dict) and value and form == "dotted":
                lines += self.lines(header, (*dotted, key), value)
            elif value == [{"n": "1"}] and form == "header":
                self.sections.append([f"[[{self.key(keys)}]]", 'n = "1"'])
            else:
                lines.append(f"{self.key((*dotted, key))} = {self.value(value)}{self.comment()}")
        self.rng.shuffle(lines)
        return lines


def typed(data):
    """To Python, `true` equals 1."""
    return json.dumps(data, sort_keys=True)


@pytest.mark.slow
def test_any_edit_gives_the_wanted_values_and_loses_no_comment():
    rng = random.Random(1)
    for _ in range(600):
        old, other = any_table(rng, 2), any_table(rng, 1)
        new, newline = changed(rng, old), rng.choice(["\n", "\n", "\r\n"])
        file = Untidy(rng, {"x": "1", "servers": {"one": old, "other": other}})
        text = file.text.replace("\n", newline)
        (edited,) = toml_editor.edit(text, {("servers", "one"): new})
        wanted = {"x": "1", "servers": {"one": new, "other": other}}
        assert typed(tomllib.loads(edited)) == typed(wanted), text
        assert [edited.count(comment) for comment in file.comments] == [1] * len(file.comments)
        assert edited.count("\r") == (edited.count("\n") if "\r" in text else 0)
        assert list(toml_editor.edit(text, {("servers", "one"): old})) == [text]


def test_dotted_keys_make_way_and_a_new_table_comes_last():
    text = '[s.a]\ncommand = "x" # mine\nenv.A = "1"\nenv.B = "2"\nenv.C = "3"\nv = 1.10\n'
    first = toml_editor.loads(text)["s"]["a"] | {"command": "y", "env": {"D": "\x1b"}}
    *_, edited = toml_editor.edit(text, {("s", "a"): first, ("s", "b c"): {"k": [1]}})
    assert edited == (
        '[s.a]\ncommand = "y" # mine\nv = 1.10\nenv = { D = "\\u001b" }\n\n[s."b c"]\nk = [1]\n'
    )

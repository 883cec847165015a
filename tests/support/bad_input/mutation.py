"""Spoils valid input a little, so that it gets past the first check and meets the later ones."""

import json
import re

NUMBERS = b"0 1 -1 -0.0 1e-320 1e39 1e308 -1e308 1e999 NaN -Infinity 4294967296 18446744073709551616".split()
ATOMS = [
    *NUMBERS,
    *b"null true false".split(),
    *b'"" "NaN" "1e999" "\\u0000" "\\ud800" "%s" "../x" "0001-01-01T00:00:00+23:59" "9999-12-31T23:59:60"'.split(),
    *b'[] {} [[]] [null] [1,2,3] {"":{}} {"value":{}} {"value":1,"time":1e300} {"value":1,"good":[]}'.split(),
    b"9" * 400,
    b"9" * 5000,
    b'"' + b"x" * 300 + b'"',
    '"²٣\u202e🔥"'.encode(),
    b"[" * 190 + b"]" * 190,
    b"[" * 3000 + b"]" * 3000,
]
YAML_ATOMS = [
    *b"~ .nan .inf 0x1F 0o9 1_0 2027-13-45 2027-01-01 12:30:45 &a *a ? - | > <<: = %YAML --- [&b[*b]] {[1]:2}".split(),
    *[b"!!binary x", b"!!set {a}", b"!!omap [1]", b"!!float x", b"!!timestamp x", b"!other 1", b"{<<: 1}", b"{{}: 1}"],
]
# A word that is no key, or what a pair of brackets holds.
TOKEN = re.compile(rb"[\w.+%-]++(?!=|: |:\n)|\{[^{}]*\}|\[[^\[\]]*\]")


def of_bytes(content, rng):
    start = rng.randrange(len(content) + 1)
    end = start + rng.choice([0, 1, 1, 2, 4, 8, 40, len(content)])
    odd = rng.choice([b"", b"\0", b"\xff" * 4, b"\xff\xff\xff\x7f", content[start:end] * 2, rng.randbytes(4)])
    return content[:start] + odd + content[start + len(odd) if rng.random() < 0.5 else end :]


def of_text(text, rng, atoms=ATOMS):
    """One word or bracket becomes an odd value, or another of the text's own."""
    tokens = list(TOKEN.finditer(text))
    if not tokens or rng.random() < 0.15:
        return of_bytes(text, rng)
    replaced = rng.choice(tokens)
    odd = rng.choice([rng.choice(atoms).strip(b'"'), rng.choice(NUMBERS), rng.choice(tokens)[0]])
    return text[: replaced.start()] + odd + text[replaced.end() :]


def of_json(document, rng):
    if rng.random() < 0.15:
        return of_bytes(json.dumps(document).encode(), rng)
    return json.dumps(_marked(document, rng)).encode().replace(b'"HERE"', rng.choice(ATOMS))


def _marked(node, rng):
    """A copy in which one part is replaced by the mark, doubled or left out."""
    if not isinstance(node, dict | list) or not node or rng.random() < 0.1:
        return "HERE"
    copy, chance = node.copy(), rng.random()
    key = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
    if chance < 0.08:
        del copy[key]
    elif chance < 0.16 and isinstance(node, list):
        copy.append(node[key])
    else:
        copy[key] = _marked(node[key], rng)
    return copy

"""Changes that keep most of an input intact, so that the parser gets far into it."""

import re

_PIECES = re.compile(rb"[\w.+/-]+|\s+|.", re.DOTALL)
_SYNTAX = [
    *b"{ } [ ] [] {} , : - ? * & # % | > ' \" \\ << ~ --- ... &a *a *open".split(),
    *b"!!int !!set !x !%1b !%ff !%ed%a0%80".split(),
    *rb"\ud800 \udc00 \U00110000 \UFFFFFFFF \u001b[2J \u0000 \n \u2028 \u202e \u0085 [key] %ff %00 %2f".split(),
    *rb'"\ud800" "\u001b" "\n" "" "{error}" {"\ud800":1} {"\u001b":{}}'.split(),
    *b"null true no NaN -Infinity .inf 0 -1 007 0x10 1.000 1e99 1e999 1e-99 9223372036854775808 1__0".split(),
    *(b"\n", b"\r", b"\t", b"  ", b": ", b"\n- ", b"\0", b"\x1b", b"\xff", b"\xff\xfe", b"\xed\xa0\x80"),
    *(b"%YAML 1.1\n", b"%TAG ! x\n", b"9" * 5000, b"a" * 5000, b"[" * 2000),
    *(text.encode() for text in ("\ufeff", "e\u0301", "\u0663", "\u00b5s", "\u00a0", "\U0001f600")),
]


def mutated(data, random):
    pieces = _PIECES.findall(data) or [b""]
    for _ in range(random.choice([1, 1, 1, 2, 3, 6])):
        at, other = random.randrange(len(pieces)), random.randrange(len(pieces))
        replacements = [
            *random.sample(_SYNTAX, 3),
            pieces[at] + random.choice(_SYNTAX),
            pieces[other],
            b"".join(pieces[other : other + 12]) + pieces[at],
            random.randbytes(1),
            b"",
        ]
        pieces[at] = random.choice(replacements)
    data = b"".join(pieces)
    return data[: random.randint(0, len(data))] if random.random() < 0.03 else data

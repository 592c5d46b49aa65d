"""Coverage-guided fuzzing, which needs atheris: python -m tests.fuzz.guided TARGET SECONDS"""

import sys
import tempfile
from pathlib import Path
from random import Random

import atheris

from tests.fuzz.mutations import mutated

with atheris.instrument_imports(include=["pdp"]):
    from tests.fuzz.targets import TARGETS, refusal


def mutate(data, most, seed):
    return (mutated(data, Random(seed)) if seed % 3 else atheris.Mutate(data, most))[:most]


def main(name, seconds):
    target = {target.__name__: target for target in TARGETS}[name]
    corpus = Path(tempfile.mkdtemp(prefix=f"pdp-fuzz-{name}-"))
    for number, seed in enumerate(TARGETS[target]):
        (corpus / str(number)).write_bytes(seed)
    limits = [f"-max_total_time={seconds}", "-max_len=8192", "-timeout=20", "-rss_limit_mb=2048"]
    arguments = [sys.argv[0], *limits, f"-artifact_prefix={corpus}/", str(corpus)]
    atheris.Setup(arguments, lambda data: refusal(target, data), custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])

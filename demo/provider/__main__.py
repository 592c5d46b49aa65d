"""python -m demo.provider PORT [OUTPUT_TOKENS]"""

import sys
from contextlib import suppress

from demo.provider import Provider, Script, Usage

if len(sys.argv) not in (2, 3) or not all(argument.isdecimal() for argument in sys.argv[1:]):
    sys.exit("usage: python -m demo.provider PORT [OUTPUT_TOKENS]")
port, *output_tokens = map(int, sys.argv[1:])
provider = Provider(port, remember=False)
if output_tokens:
    provider.script = Script(Usage(input=10, output=output_tokens[0]))
with suppress(KeyboardInterrupt):
    provider.serve_forever()

"""python -m demo.provider PORT"""

import sys
from contextlib import suppress

from demo.provider import Provider

if len(sys.argv) != 2 or not sys.argv[1].isdecimal():
    sys.exit("usage: python -m demo.provider PORT")
with suppress(KeyboardInterrupt):
    Provider(int(sys.argv[1]), remember=False).serve_forever()

"""A copy of pdp from which tracing has been cut out, to measure what it costs while it is off."""

import ast
import compileall
import shutil
from pathlib import Path

import pdp
from bench import require

_WORDS = ("tracer", "traceparent")
# The modules of the sidecar that know of tracing, and those that are about nothing else.
_KNOWING = ("app.py", "engine/metering.py", "server/envoy/request.py")
_ONLY_TRACING = ("engine/otel.py", "engine/tracing.py")


class _Cutter(ast.NodeTransformer):
    def visit_If(self, node):
        return (node.orelse or None) if _is_about_tracing(node.test) else self.generic_visit(node)

    def visit_IfExp(self, node):
        return node.orelse if _is_about_tracing(node.test) else self.generic_visit(node)

    def visit_ImportFrom(self, node):
        return None if _is_about_tracing(node) else node

    visit_AnnAssign = visit_ImportFrom


def _is_about_tracing(node):
    return any(word in ast.unparse(node) for word in _WORDS)


def copy_into(folder):
    """`python -m pdp` runs it, from that folder."""
    copy = shutil.copytree(Path(pdp.__file__).parent, folder / "pdp")
    for name in _ONLY_TRACING:
        (copy / name).unlink()
    for name in _KNOWING:
        tree = _Cutter().visit(ast.parse((copy / name).read_text()))
        require(not _is_about_tracing(tree), f"tracing is left in {name}")
        (copy / name).write_text(ast.unparse(tree))
    compileall.compile_dir(copy, quiet=1)
    return folder

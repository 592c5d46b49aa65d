"""pdp diff"""

import os
import sys
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from pdp.cli.findings import FINDINGS, needing_valid_files, progress, warn
from pdp.cli.output import AsJson, ConfigFile, print_json
from pdp.core.errors import Invalid

if TYPE_CHECKING:
    from pdp.authoring.setup import Setup


class Format(StrEnum):
    TEXT = "text"
    MARKDOWN = "markdown"
    JSON = "json"


def diff(
    old: Annotated[
        str, Argument(metavar="OLD", help="A policy file or folder, a config, or a folder with pdp.yaml.")
    ],
    new: Annotated[str, Argument(metavar="NEW", help="The same, after the edit.")],
    config: ConfigFile = None,
    old_config: Annotated[str | None, Option(metavar="FILE", help="OLD's config, if it is not --config.")] = None,
    fail_on_widen: Annotated[bool, Option("--fail-on-widen", help="Exit 1 if anyone gains anything.")] = False,
    whole: Annotated[bool, Option("--all", help="Do not shorten long lists.")] = False,
    form: Annotated[Format, Option("--format", help="markdown makes a pull request comment.")] = Format.TEXT,
    as_json: AsJson = False,
) -> None:
    """Show who gains or loses models, and whose limits move."""
    from pdp.authoring import diff_report
    from pdp.authoring.diff import compare
    from pdp.authoring.setup import config_at, inputs_of, load

    as_json = as_json or form is Format.JSON
    # The variable would replace the policies of both sides, and so hide every change.
    environ = {name: value for name, value in os.environ.items() if name != "PDP_POLICIES"}
    setups = []
    for side, path, fallback in (("old", old, config if old_config is None else old_config), ("new", new, config)):
        inputs = inputs_of([path], None if config_at(path) else fallback)
        with needing_valid_files(as_json, inputs.config_file), progress(f"Reading {side} policies") as show:
            # Deleting the last policy is the widest change of all, not an error.
            setups.append(load(inputs, environ, show, allow_empty=True))
        warn(setups[-1].warnings)
    if not any(setup.policies for setup in setups):
        if any(setup.warnings for setup in setups) or not any(setup.settings.config_file for setup in setups):
            raise Invalid("neither side holds a policy, as with a wrong path")
        print("pdp: neither side holds a policy, so only the configs are compared", file=sys.stderr)
    elif _policy_paths(setups[0]) == _policy_paths(setups[1]):
        print("pdp: both sides name the same policy paths, so only the configs are compared", file=sys.stderr)
    changes = compare(*setups)
    if as_json:
        print_json(diff_report.as_data(changes))
    else:
        print((diff_report.as_markdown if form is Format.MARKDOWN else diff_report.as_text)(changes, whole))
    if fail_on_widen and changes.widens:
        raise Exit(FINDINGS)


def _policy_paths(setup: "Setup") -> set[str]:
    return set(map(os.path.realpath, setup.settings.config.policies))

"""gateway-pdp and gateway-pdp-client install the same files, and pip lets one overwrite the other's."""

import warnings
from importlib.metadata import PackageNotFoundError, version


def warn_if_mixed() -> None:
    try:
        client, whole = version("gateway-pdp-client"), version("gateway-pdp")
    except PackageNotFoundError:
        return
    if client != whole:
        warnings.warn(
            f"gateway-pdp {whole} and gateway-pdp-client {client} have overwritten each other's files: "
            "uninstall both, then install one",
            RuntimeWarning,
            stacklevel=2,
        )

"""What every section is given."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Lab:
    folder: Path
    server_core: int
    quick: bool

    def effort(self, full, quick):
        """A quick run repeats less. It never shrinks the policies, so its rows mean the same."""
        return quick if self.quick else full

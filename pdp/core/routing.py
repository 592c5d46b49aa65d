"""Which provider a model goes to under `pdp gateway`, and what a rule may call that provider."""

from collections.abc import Mapping, Sequence

from pdp.core.hosts import HOSTS
from pdp.core.providers import provider_of


class Routing:
    def __init__(self, providers: Mapping[str, str], addresses: Mapping[str, str]) -> None:
        """`providers` is by the models and prefixes that they list. `addresses` has each one's host name."""
        self.providers = {entry.lower(): provider for entry, provider in providers.items()}
        self.addresses = {provider_of(name).name: address for name, address in addresses.items()}
        prefixes = [(entry[:-1], provider) for entry, provider in self.providers.items() if entry.endswith("*")]
        self._prefixes = sorted(prefixes, key=lambda each: -len(each[0]))

    def provider_for(self, name: str, granted_as: Sequence[str]) -> str:
        """The one that lists the model, or else the one with the longest prefix. `name` may be an alias."""
        for spelling in (name, *granted_as):
            if provider := self.providers.get(spelling.lower()):
                return provider
        name, resolved = name.lower(), granted_as[0].lower()
        for prefix, provider in self._prefixes:
            if resolved.startswith(prefix) or name.startswith(prefix):
                return provider
        return ""

    def hosts_of(self, provider: str) -> list[str]:
        """What may stand before a slash for it: its name, and the well-known host that it is."""
        name, kind, _ = provider_of(provider)
        at_its_address = HOSTS.get(provider_of(self.addresses.get(name, "")).kind)
        return [host for host in dict.fromkeys((name, kind, at_its_address)) if host]

    def shared_with(self, other: "Routing") -> "Routing":
        return Routing(
            dict(self.providers.items() & other.providers.items()),
            dict(self.addresses.items() & other.addresses.items()),
        )

    def changed_entries(self, other: "Routing") -> set[str]:
        """The models and prefixes that go to another host."""
        ours, theirs = (
            {(entry, *side.hosts_of(provider)) for entry, provider in side.providers.items()}
            for side in (self, other)
        )
        return {entry for entry, *_ in ours ^ theirs}


NO_ROUTING = Routing({}, {})

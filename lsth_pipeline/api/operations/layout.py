"""The directories that a service's deployments use."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from lsth_pipeline.api.catalogue_index import CatalogueTarget, read_catalogue_index
from lsth_pipeline.errors import InputError
from lsth_pipeline.files.location import Location


@dataclass(frozen=True)
class InboxDeployment:
    """An inbox with its results directory, and the `settings` of its solves if they are known."""

    inbox: Location
    results: Location
    settings: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class ServiceLayout:
    """A service's inboxes and catalogues.

    Attributes:
        directory: The service directory.
        prior_directories: The catalogues, and the directories where an inbox stores fitted priors.
        configured_targets: The catalogue entries in prefect.yaml.
    """

    directory: Location
    deployments: Sequence[InboxDeployment]
    prior_directories: Sequence[Location]
    configured_targets: Sequence[CatalogueTarget] = ()

    @classmethod
    def from_subdirectories(cls, directory: Location) -> Self:
        """Return the default layout: inbox, results and priors in `directory`.

        Raises:
            InputError: If none of them exists.
        """
        inbox, results, priors = (directory / name for name in ("inbox", "results", "priors"))
        if not any(map(Location.is_directory, (inbox, results, priors))):
            raise InputError(
                f"{directory} is not a service directory: it has no prefect.yaml, and no inbox, "
                "results or priors directory"
            )
        return cls(directory, [InboxDeployment(inbox, results, {"priors": priors.url})], [priors])

    @property
    def results_directories(self) -> list[Location]:
        """The distinct results directories, which deployments may share."""
        return list({item.results.url: item.results for item in self.deployments}.values())

    def list_targets(self) -> list[CatalogueTarget]:
        """Return the entries in prefect.yaml, and any others of each catalogue's last run."""
        targets = {target.store.url: target for target in self.configured_targets}
        for directory in self.prior_directories:
            for target in read_catalogue_index(directory):
                targets.setdefault(target.store.url, target)
        return list(targets.values())

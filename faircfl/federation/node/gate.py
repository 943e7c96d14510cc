"""The gate lets a site run only the code that it has installed, or a bundle that it has approved.

A bundle whose code equals the installed code is never unpacked: the installed code runs in its
place. So nothing else that such a bundle holds can have any effect.
"""

from dataclasses import dataclass
from pathlib import Path

from client_app.site import policy_file
from client_app.site.folder import BUNDLES_FOLDER
from continual.data.names import listed
from continual.runtime.storage import write_atomically
from faircfl.core.errors import UserError
from faircfl.federation.node.bundle import Bundle
from faircfl.federation.node.installed import CLIENT_APP, installed_code

KEPT_BUNDLES = 5
_MOST_NAMED = 3  # the server keeps only the start of a long cause


class Refused(Exception):
    """The site will not run what the server has sent.

    Args:
        public: what the server is told. It holds no text from the site's files.
        private: what the site's log adds to that.
    """

    def __init__(self, public: str, private: str = "") -> None:
        super().__init__(f"{public} {private}".strip())
        self.public = public


@dataclass(frozen=True)
class Installed:
    """This is the installed code, as it was when a message came. `code` holds its digests."""

    code: dict[str, str]


class Gate:
    """A gate reads the installed code and the policy anew for each message.

    Args:
        site_folder: holds the policy, and gets a copy of each refused bundle.
        root: the folder in which faircfl's packages are installed.
    """

    def __init__(self, site_folder: Path, root: Path) -> None:
        self._site_folder, self._root = site_folder, root

    def installed(self) -> Installed:
        """Return the code that is installed now."""
        return Installed(installed_code(self._root))

    def admit(self, bundle: Bundle) -> Installed | Bundle:
        """Return the code that may answer a run with this bundle, or raise `Refused`."""
        installed = self.installed()
        if bundle.code == installed.code and bundle.client_app == CLIENT_APP:
            return installed
        policy_problem = ""
        try:
            if bundle.sha256 in policy_file.read_policy_file(self._site_folder).bundles:
                return bundle
        except UserError as error:
            policy_problem = f" {error}"

        differing = [name for name, own in bundle.code.items() if installed.code.get(name) != own]
        if bundle.client_app != CLIENT_APP:
            differing.insert(0, "pyproject.toml's clientapp")
        only_here = sorted(installed.code.keys() - bundle.code.keys())
        public = (
            "The run's code is not the code that the site has installed. Install the same version "
            f"on both sides, or have the site add {bundle.sha256} to `bundles` in its "
            f"{policy_file.FILE}."
        )
        if policy_problem:
            public += " That file is not valid now."
        private = ""
        if only_here:  # their names are the site's own text
            public += f" Modules that only the site has: {len(only_here)}."
            private += f"Only the site has {listed(only_here, 50)}. "
        if differing:
            public += f" Changed or new: {listed(differing, _MOST_NAMED)}."
        if len(differing) > _MOST_NAMED:
            private += f"The others are {listed(differing[_MOST_NAMED:], 50)}. "
        raise Refused(public, private + self._keep(bundle) + policy_problem)

    def _keep(self, bundle: Bundle) -> str:
        """Store a refused bundle for the site to read, and return a sentence that says where."""
        file = self._site_folder / BUNDLES_FOLDER / f"{bundle.sha256}.zip"
        try:
            if not file.exists():
                others = sorted(file.parent.glob("*.zip"), key=lambda kept: -kept.stat().st_mtime)
                for old in others[KEPT_BUNDLES - 1 :]:
                    old.unlink()
                write_atomically(file, bundle.content)
        except OSError as error:
            return f"The bundle could not be kept: {error.strerror}."
        return f"Read {file} before you approve it: approved code can send anything."

"""A real SuperLink and SuperNodes, under TLS and with node authentication."""

import pytest
from flower_support import assert_same_as_local, deal_sites

from faircfl.core.errors import UserError
from faircfl.federation.local import LocalFederation
from faircfl.federation.processes import family, living


@pytest.mark.slow
def test_three_sites_give_what_the_local_engine_gives_and_a_stranger_is_refused(tmp_path):
    sites = tmp_path / "sites"
    names = deal_sites(sites, clients=3)
    federation = LocalFederation(tmp_path, sites)
    try:
        federation.start(names)
        stranger = federation.start_node("stranger")
        with pytest.raises(UserError, match="the node of stranger ended"):
            stranger.wait_for("SuperNode ID")
        assert "Failed to activate SuperNode" in stranger.output
        assert_same_as_local(federation, sites, tmp_path)
        services = filter(None, [federation.server, federation.proxy, *federation.nodes.values()])
        started = [process for service in services for process in family(service.process)]
    finally:
        federation.stop()
    assert living(started) == []

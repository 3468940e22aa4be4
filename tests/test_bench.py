"""The benchmark's peers compute what darkrnn does. Nothing is timed here."""

import numpy as np
import pytest
from helpers import SHARED, needs_shared

pytest.importorskip("torch")
workloads = pytest.importorskip("workloads")


@needs_shared
@pytest.mark.parametrize(("number", "peer_device"), [(1, "cpu"), (2, "cpu"), (2, "gpu")])
def test_peers_agree(number, peer_device):
    """Without a card, the GPU mode's peer runs on the CPU."""
    ours, peer = (
        workloads.prepared(workloads.WORKLOADS[number], SHARED, *side) for side in ((False, "cpu"), (True, peer_device))
    )
    for _ in range(2):
        np.testing.assert_allclose(np.ravel(ours()), np.ravel(peer()), 1e-3, 1e-4)

"""16-bit images are scaled alike at every site, in every task and after a resume."""

import numpy as np
import pytest
from PIL import Image
from support import outcome, run, stop_at

import faircfl
from continual.data.sites.source import Sites
from continual.data.types import Spec
from faircfl.config.schema import Scenario
from faircfl.core.errors import UserError
from strategies.roster.agreement import mismatch


def save(folder, brightest):
    for label, value in (("a", brightest), ("b", brightest // 2)):
        (folder / label).mkdir(parents=True)
        for number in range(5):
            pixels = np.full((4, 4), value, np.uint16)
            Image.fromarray(pixels).save(folder / label / f"{number}.png")


def brightest_by_task(streams, site):
    return [int(task[0].raw("train").max()) for task in streams.tasks(site)]


def test_sites_that_find_other_depths_are_told_and_one_option_settles_it(tmp_path):
    save(tmp_path / "north" / "1", 4000)
    save(tmp_path / "north" / "2", 800)
    save(tmp_path / "south" / "1", 800)
    streams = Sites(path=str(tmp_path), size=4).streams(Scenario(), 0)
    assert brightest_by_task(streams, "north") == [250, 50]
    with pytest.raises(UserError, match=r"'south'.*10 bits.*from 12\. Set data\.bits"):
        _ = streams.spec
    assert "Set data.bits" in mismatch(Spec("image", (1,), bits=10), Spec("image", (1,)))

    (tmp_path / "west").mkdir()
    np.savez(tmp_path / "west" / "1.npz", x=np.zeros((2, 3, 4, 4), np.uint8), y=["a", "b"])
    streams = Sites(path=str(tmp_path), size=4, bits=12).streams(Scenario(), 0)
    assert (streams.spec.bits, brightest_by_task(streams, "south")) == (12, [50])


@pytest.mark.parametrize("bits", ["16", "null"])
def test_a_resumed_run_keeps_the_depth_that_it_began_with(tmp_path, bits):
    save(tmp_path / "images", 4000)
    base = ["data=images", f"data.path={tmp_path / 'images'}", "data.size=4", "method=fedavg"]
    base += ["scenario.rounds_per_task=2", "method.local_steps=1", f"data.bits={bits}"]
    run(tmp_path / "whole", base=base)
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path / "cut", base=base, callbacks=[stop_at(1)])
    faircfl.resume(tmp_path / "cut", quiet=True)
    assert outcome(tmp_path / "cut") == outcome(tmp_path / "whole")

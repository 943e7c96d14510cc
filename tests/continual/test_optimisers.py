import subprocess
import sys

import pytest
import torch

from continual.runtime import optimisers


@pytest.mark.parametrize(
    ("name", "options"),
    [("SGD", {"momentum": 0.9}), ("Adam", {"fused": True}), ("AdamW", {"weight_decay": 0.1})],
)
def test_each_steps_exactly_as_torchs_own(name, options):
    ends = []
    for home in (torch.optim, optimisers):
        weights = torch.linspace(-1, 1, 50, requires_grad=True)
        optimiser = getattr(home, name)([weights], lr=0.01, **options)
        for _ in range(5):
            optimiser.zero_grad()
            weights.sin().square().sum().backward()
            optimiser.step()
        ends.append(weights.detach())
    assert torch.equal(*ends) and not torch.equal(ends[0], torch.linspace(-1, 1, 50))


@pytest.mark.slow
def test_a_run_imports_nothing_large_that_it_does_not_use(tmp_path):
    program = f"""if True:
        import sys, faircfl
        lines = ["method=fedavg", "scenario.tasks=1", "scenario.rounds_per_task=1"]
        faircfl.run(lines, output={str(tmp_path)!r})
        print([m for m in ("torch", "torch._dynamo", "sklearn", "scipy.stats") if m in sys.modules])
    """
    said = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert said.endswith("['torch']\n")

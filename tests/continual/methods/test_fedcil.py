from dataclasses import replace
from operator import itemgetter

import numpy as np
import pytest
import torch
from toy_federation import Memory, same

from benchmarks.baseline import PlainClient
from continual.data.types import Spec
from continual.methods.base import BadUpdate, Job, Setup, Update, average
from continual.methods.fedcil import FedCIL, loops
from continual.methods.fedcil.acgan import AcGan, Sampler
from continual.models.cnn import Cnn
from continual.state import State, load_weights, prefixed, under
from faircfl.core.errors import UserError

SETUP = Setup(Spec("image", (1, 8, 8)), 8, Cnn((4, 8), 0, (8, 4), refine=True))
PUBLISHED = {"replay_scope": "own", "label_scale": 1.0, "fake_class_weight": 1.0, "matching": 0.0}
METHOD = FedCIL(3, 3, 8, initial_deviation=0.02, noise=14, generators="averaged", **PUBLISHED)
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def job_for(method, setup=SETUP, task=2, learnt=(0, 1), known=(0, 1, 2, 6), client="a"):
    """Classes 2 and 3 now. The global generator knows 2 but not 3, and 6 from someone else."""
    weights = method.initial(setup).arrays
    own = prefixed("generator", under("generator", method.initial(replace(setup, seed=1)).arrays))
    rng = torch.Generator().manual_seed(0)
    x = (torch.rand(40, *setup.spec.shape, generator=rng) * 2 - 1).to(setup.device)
    y = (2 + torch.arange(40) % 2).to(setup.device)
    state = State(own, {"task": 1, "learnt": list(learnt)}) if learnt else State()
    shared, instructions = State(weights, {"classes": list(known)}), State(values={"held": 0})
    return Job(client, 5, task, x, y, (2, 3), tuple(known), shared, instructions, state)


def differ(first, second):
    return any(not np.array_equal(first[name], second[name]) for name in first)


class SameDraws:
    """Hands the plain client what the tuned path drew."""

    def __init__(self, batch, replaying):
        self.batch, self.size, self.replaying = batch, len(batch.noise), replaying

    def real(self):
        return self.batch.x[: self.size], self.batch.y[self.size : 2 * self.size]

    def replay(self):
        n = self.size
        return (self.batch.x[n : 2 * n], self.batch.y[2 * n : 3 * n]) if self.replaying else None

    def fake_labels(self, real, replayed):
        return self.batch.y[: self.size]

    def noise(self, labels):
        return self.batch.noise

    def anchors(self, labels):
        return self.batch.x[-self.size :]

    def twins(self, labels):
        return self.batch.twins

    def means(self, labels):
        return self.batch.means


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"replay_weight": 0.0},
        {"c1": 0.0, "c2": 0.0, "c3": 0.0},
        {"c1": 30.0, "c2": 50.0, "c3": 0.3, "replay_weight": 0.2, "initial_deviation": None},
        {"matching": 7.0, "fake_class_weight": 0.0, "label_scale": 3.0},
    ],
    ids=str,
)
@pytest.mark.parametrize("twins_join", [False, True], ids=["as on a CPU", "as on a GPU"])
def test_losses_and_gradients_match_the_plain_version(options, twins_join):
    method = replace(METHOD, **options)
    job = job_for(method)
    work = method.client_work(SETUP, job)
    tuned = method.recipe(SETUP).trainer()
    tuned.twins_in_same_pass = twins_join
    plain = PlainClient(method, AcGan(SETUP, 14), job.shared.values["classes"])
    for gan in (tuned.gan, plain.gan):
        load_weights(gan, work.weights)
    for step in range(len(work.plan)):
        batch = work.plan.batch(itemgetter(step))
        draws = SameDraws(batch, bool(method.replay_weight))
        critic_loss, labels, target = plain.update_critic(draws)
        wanted = [p.grad.clone() for p in plain.gan.critic.parameters()]
        generator_loss = plain.update_generator(draws, labels, target)
        wanted += [p.grad for p in plain.gan.generator.parameters()]
        torch.testing.assert_close(tuned.step(batch), (critic_loss, generator_loss))
        for parameter, gradient in zip(tuned.gan.parameters(), wanted, strict=True):
            assert (parameter.grad - gradient).norm() <= 1e-3 * gradient.norm()


@pytest.mark.parametrize(
    "change",
    [
        {"c1": 1.0},
        {"c2": 1.0},
        {"c3": 1.0},
        {"replay_weight": 0.5},
        {"matching": 1.0},
        {"fake_class_weight": 0.0},
    ],
    ids=str,
)
def test_each_loss_changes_the_weights_when_switched_on(change):
    bare = replace(METHOD, c1=0.0, c2=0.0, c3=0.0, replay_weight=0.0)
    before = bare.train(SETUP, job_for(bare)).update.arrays
    assert not differ(before, bare.train(SETUP, job_for(bare)).update.arrays)
    assert differ(before, replace(bare, **change).train(SETUP, job_for(bare)).update.arrays)


@pytest.mark.parametrize("matching", [0.0, 7.0])
def test_a_bfloat16_turn_moves_both_networks_as_a_float32_turn_does(matching):
    method = replace(METHOD, matching=matching, initial_deviation=None)
    job = job_for(method)
    exact, rounded = (
        method.train(replace(SETUP, bfloat16=on), job).update.arrays for on in (False, True)
    )
    assert differ(exact, rounded)
    assert all(rounded[name].dtype == array.dtype for name, array in exact.items())
    for network in ("critic", "generator"):
        names = [name for name in exact if name.startswith(network) and name.endswith("weight")]
        start, end, rounded_end = (
            np.concatenate([arrays[name].ravel() for name in names])
            for arrays in (job.shared.arrays, exact, rounded)
        )
        assert np.linalg.norm(rounded_end - end) < 0.5 * np.linalg.norm(end - start)


def test_a_loss_weight_scales_its_gradient():
    def gradient(c3):
        method = replace(METHOD, c3=c3)
        work = method.client_work(SETUP, job_for(method))
        trainer = method.recipe(SETUP).trainer()
        load_weights(trainer.gan, work.weights)
        trainer.step(work.plan.batch(itemgetter(0)))
        return trainer.gan.critic.head.bias.grad

    one, two, three = map(gradient, (1.0, 2.0, 3.0))
    assert (two - one).norm() > 1e-2
    torch.testing.assert_close(three - two, two - one)


def replayed(method, job):
    step_inputs = replace(method, local_steps=20).client_work(SETUP, job).plan.step_inputs
    return set(step_inputs["y"][step_inputs["source_weight"] > 0].tolist()) - set(job.classes)


def test_a_client_replays_only_what_it_learnt():
    # It trained in task 1, missed task 2, whose classes 4 and 5 the federation has, and is in 3.
    job = job_for(METHOD, task=3, known=(0, 1, 4, 5))
    assert replayed(METHOD, job) == {0, 1}
    assert replayed(METHOD, replace(job, state=State())) == set()
    assert replayed(replace(METHOD, replay_scope="federation"), job) == {0, 1, 4, 5}


def test_consistency_leaves_out_labels_that_the_global_generator_lacks():
    step_inputs = METHOD.client_work(SETUP, job_for(METHOD)).plan.step_inputs
    fake, real = step_inputs["y"][:, :8], step_inputs["y"][:, 8:16]
    assert torch.equal(step_inputs["c1_weight"] > 0, fake != 3)
    assert torch.equal(step_inputs["c2_weight"] > 0, real != 3)


def test_class_means_are_those_of_the_data():
    method = replace(METHOD, matching=1.0, local_steps=5)  # one pass over the 40 samples
    job = job_for(method, learnt=())
    batch = method.client_work(SETUP, job).plan.batch(itemgetter(0))
    for label, mean in zip(batch.y, batch.means, strict=False):
        torch.testing.assert_close(mean, job.x[job.y == label].mean(0))


def test_aligned_fakes_have_the_noise_that_made_their_target():
    method = replace(METHOD, matching=1.0, align=True, replay_scope="federation")
    job = job_for(method, learnt=())
    batch = method.client_work(SETUP, job).plan.batch(itemgetter(0))
    teacher = AcGan(SETUP, 14).eval()
    load_weights(teacher, job.shared.arrays)
    made, replayed = teacher.generator(batch.noise), ~torch.isin(batch.y[:8], job.y)
    assert 0 < replayed.sum() < 8
    exact = (made - batch.means).flatten(1).abs().amax(1) < 1e-8
    assert torch.equal(exact, replayed)


def test_real_samples_get_noise_that_is_white_within_each_class():
    job = job_for(METHOD)
    noise = METHOD.noise_format(SETUP).encode(job.x, job.y, torch.Generator().manual_seed(0))
    assert torch.equal(noise[:, :8].argmax(1), job.y)
    codes = noise[job.y == 2, 8:]
    torch.testing.assert_close(codes.T @ codes / 20, torch.eye(6), atol=1e-4, rtol=0)
    torch.testing.assert_close(codes.mean(0), torch.zeros(6), atol=1e-4, rtol=0)


def test_a_sample_does_not_depend_on_the_rest_of_its_batch():
    weights = under("generator", METHOD.initial(SETUP).arrays)

    def first_of(labels):
        sample = Sampler(SETUP, METHOD.noise_format(SETUP), torch.Generator().manual_seed(0))
        return sample(weights, np.array(labels))[0][0]

    assert torch.equal(first_of([1, 2, 2, 2]), first_of([1, 5, 6, 7]))


def test_a_sampler_draws_from_the_weights_that_it_is_given_each_time():
    first, second = (METHOD.initial(replace(SETUP, seed=seed)).arrays for seed in (1, 2))
    generators = [under("generator", weights) for weights in (first, second)]
    sample = Sampler(SETUP, METHOD.noise_format(SETUP), torch.Generator().manual_seed(0))
    teacher = AcGan(SETUP, 14).generator.eval()
    for weights in (generators[number] for number in (0, 0, 1, 0)):
        made, noise = sample(weights, np.arange(4))
        load_weights(teacher, weights)
        torch.testing.assert_close(made, teacher(noise), rtol=1e-3, atol=1e-9)


def test_the_previous_generator_is_frozen_at_the_task_change_and_sent_once():
    job = job_for(METHOD)
    first = METHOD.train(SETUP, job)
    frozen = under("generator", job.state.arrays)
    assert not differ(frozen, under("previous", first.update.arrays))
    server, memory = job.shared, Memory()
    server = State(server.arrays, server.values | {"held": {}})
    server = METHOD.aggregate(SETUP, server, memory, [Update("a", 2, (2, 3), 40, first.update)], 5)
    instructions = METHOD.instructions(SETUP, server, memory, "a", 2)
    second = METHOD.train(SETUP, replace(job, state=first.state, instructions=instructions))
    assert not under("previous", second.update.arrays)
    assert not differ(frozen, under("previous", second.state.arrays))
    assert not differ(frozen, memory["a"].arrays)
    METHOD.check_update(SETUP, server, Update("a", 2, (2, 3), 40, second.update))
    with pytest.raises(BadUpdate, match="missing array 'previous"):
        METHOD.check_update(SETUP, server, Update("b", 2, (2, 3), 40, second.update))


def two_updates():
    jobs = [job_for(METHOD, learnt=(), client=name) for name in "ab"]
    longer = replace(METHOD, local_steps=5)
    states = [METHOD.train(SETUP, jobs[0]).update, longer.train(SETUP, jobs[1]).update]
    return [
        Update(n, 1, (2, 3), size, s) for n, size, s in zip("ab", (10, 30), states, strict=True)
    ]


def test_batch_norm_buffers_are_averaged_by_samples_and_counters_take_the_maximum():
    a, b = updates = two_updates()
    averaging = replace(METHOD, server_steps=0)
    merged = averaging.aggregate(SETUP, METHOD.initial(SETUP), Memory(), updates, 1).arrays
    for name in ("generator.layers.0.running_mean", "generator.layers.0.running_var"):
        first, second = a.state.arrays[name], b.state.arrays[name]
        assert not np.allclose(first, second)
        np.testing.assert_allclose(merged[name], 0.25 * first + 0.75 * second, atol=1e-7)
    assert merged["generator.layers.0.num_batches_tracked"] == 5


def test_consolidation_changes_both_networks():
    updates = two_updates()
    plain = average([update.state.arrays for update in updates], [10, 30])
    merged = METHOD.aggregate(SETUP, METHOD.initial(SETUP), Memory(), updates, 1).arrays
    for network in ("critic", "generator"):
        assert differ(under(network, plain), under(network, merged))


def test_averaging_smooths_what_is_released_and_leaves_training_alone():
    method, updates = replace(METHOD, averaging=0.75), two_updates()
    server = plain = method.initial(SETUP)
    critics = []
    for round_, update in enumerate(updates, 1):
        method.check_update(SETUP, server, update)
        plain = METHOD.aggregate(SETUP, plain, Memory(), [update], round_)
        server = method.aggregate(SETUP, server, Memory(), [update], round_)
        assert same(method.broadcast(server), plain)
        critics.append(under("critic", plain.arrays))
    assert differ(*critics)
    for name, array in method.release(server).arrays.items():
        expected = 0.75 * critics[0][name] + 0.25 * critics[1][name]
        np.testing.assert_allclose(array, expected, atol=1e-7)


def test_averaging_is_refused_where_the_server_has_no_model():
    with pytest.raises(UserError, match=r"method\.federate"):
        replace(METHOD, averaging=0.5, federate=False).initial(SETUP)


def test_the_thesis_model_has_its_published_size():
    setup = Setup(Spec("image", (1, 32, 32)), 47, Cnn((64, 128, 256), 0, (512, 256, 128, 64), True))
    assert sum(p.numel() for p in AcGan(setup, 126).parameters()) == pytest.approx(4.6e6, rel=0.02)


def works_of(setup):
    jobs = [job_for(METHOD, setup, client="a"), job_for(METHOD, setup, learnt=(), client="b")]
    return [METHOD.client_work(setup, job) for job in jobs]


def test_the_loop_that_a_graph_captures_equals_eager_steps_and_is_reused():
    made = []

    def make(recipe, like):
        made.append(loops.FixedLoop(recipe, like))
        made[-1].step()  # a warm-up, whose traces `load` must remove
        return made[-1]

    pool, recipe, works = loops.LoopPool(make, lambda: None), METHOD.recipe(SETUP), works_of(SETUP)
    for _ in range(2):
        for work, weights in zip(works, pool.run(recipe, works), strict=True):
            assert not differ(weights, loops.run_eagerly(recipe, work))
    assert len(made) == 2


def test_a_step_never_reads_a_value_from_the_device():
    """Tensors on the meta device have no values, so a branch on one or a copy of one raises."""
    method = replace(METHOD, matching=1.0)
    plan = method.client_work(SETUP, job_for(method)).plan
    trainer = method.recipe(SETUP).trainer()
    trainer.gan.to("meta")
    updated = []
    for optimiser, network in zip(trainer.optimisers, trainer.gan.children(), strict=True):
        optimiser.minimise = lambda loss, network=network: updated.append(
            torch.autograd.grad(loss, list(network.parameters()))
        )
    plan = replace(plan, bank=plan.bank.to("meta"))
    trainer.step(plan.batch(lambda tensor: tensor[0].to("meta")))
    assert len(updated) == 2


@needs_gpu
def test_graphs_give_what_eager_steps_give_and_keep_memory_flat():
    setup = replace(SETUP, device=torch.device("cuda"))
    pool = loops.LoopPool(loops.GraphedLoop, torch.cuda.synchronize)
    recipe, works, used = METHOD.recipe(setup), works_of(setup), []
    expected = [loops.run_eagerly(recipe, work) for work in works]
    for _ in range(4):
        for wanted, weights, work in zip(expected, pool.run(recipe, works), works, strict=True):
            name = "critic.head.weight"
            moved = np.linalg.norm(wanted[name] - work.weights[name])
            assert np.linalg.norm(weights[name] - wanted[name]) < 0.1 * moved
        used.append(torch.cuda.memory_allocated())
    assert len(set(used[1:])) == 1


@needs_gpu
def test_bfloat16_graphs_train():
    setup = replace(SETUP, device=torch.device("cuda"), bfloat16=True)
    [trained] = METHOD.train_together(setup, [job := job_for(METHOD, setup)])
    assert differ(job.shared.arrays, trained.update.arrays)
    assert all(np.isfinite(array).all() for array in trained.update.arrays.values())


def test_older_classes_that_the_federation_never_learnt_are_rejected():
    update = two_updates()[0]
    claim = State(update.state.arrays, update.state.values | {"older": [99]})
    with pytest.raises(BadUpdate, match="never learnt"):
        METHOD.check_update(SETUP, METHOD.initial(SETUP), replace(update, state=claim))

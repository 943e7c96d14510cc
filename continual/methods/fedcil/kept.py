"""This module holds FedCIL with kept generators, each of which learns one task of one client."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import cycle, islice

import numpy as np
import torch
from torch import Tensor

from continual.methods.base import (
    BadUpdate,
    Job,
    Remainder,
    Setup,
    Trained,
    Update,
    average,
    require_like,
)
from continual.methods.descent import require_plain
from continual.methods.fedcil import loops
from continual.methods.fedcil.archive import Archive, client_of, owner_of
from continual.methods.fedcil.consolidation import consolidate
from continual.methods.fedcil.form import Form
from continual.methods.fedcil.kept_planner import KeptPlanner
from continual.methods.fedcil.kept_sampler import LARGEST_VALUE, GeneratorInputs, KeptSampler
from continual.methods.fedcil.mixture import Mixture, fit_mixture
from continual.methods.fedcil.plan import Teacher
from continual.methods.fedcil.state import (
    Gan,
    KeptClient,
    KeptGenerator,
    KeptGlobal,
    KeptServer,
    KeptUpdate,
)
from continual.methods.fedcil.table_mixture import TableMixture, for_table, unpack_mixture
from continual.runtime.seeding import numpy_generator
from continual.state import Arrays, Memory, State, to_array

# The server trains no generator, so it can afford these multiples of a client's batch and rate.
SERVER_FACTORS = 4, 3
TABLE_SERVER_FACTORS = 12, 8  # a table's rows are cheap, and its classes overlap more
MOST_POOLED = 2**24  # values in the samples of one consolidation; beyond it, batches repeat
FEWEST_SENT = 8  # synthetic samples of each class that clients get
# After a withdrawal or a correction, a new classifier is consolidated in so many passes of so many
# steps, each on new samples.
PASSES_AFRESH, STEPS_AFRESH = 20, 100


@dataclass(frozen=True)
class KeptForm(Form):
    """In this form, the server averages only the critics, and archives every generator."""

    def initial(self, setup: Setup) -> State:
        return KeptServer(self.options.initial_gan(setup).critic).pack()

    def broadcast(self, server: State) -> State:
        return KeptGlobal.of(server).pack()

    def instructions(self, server: State, client: str) -> State:
        return State()

    def check_update(self, setup: Setup, server: State, update: Update) -> None:
        """Check an update's form and counts, and that its generator's samples do not overflow."""
        require_plain(update)
        options, classes = self.options, np.array(update.classes)
        template = KeptUpdate(
            counts=np.zeros(len(classes), np.int64),
            generator=options.initial_gan(setup).generator if options.adversarial else {},
            start=self._mixture_template(setup, update) if options.components else {},
            critic=KeptServer.of(server).critic,
        )
        require_like(update.state.arrays, template.pack().arrays)
        sent = KeptUpdate.of(update.state)
        if not _add_up(sent.counts, update.samples):
            raise BadUpdate("its class counts do not add up to its samples")
        trained_classes = classes[sent.counts > 0]
        if sent.start:
            self._check_mixture(unpack_mixture(sent.start), trained_classes, update.samples)
        generate = KeptSampler(options.gan_setup(setup), self._inputs(setup), "check")
        made = generate(update.state, trained_classes.repeat(FEWEST_SENT))
        if not all(
            (np.abs(x) < LARGEST_VALUE).all() for x in (to_array(made), *sent.start.values())
        ):
            raise BadUpdate(f"its generator makes values beyond {LARGEST_VALUE:g}")

    def _check_mixture(self, mixture: Mixture, classes: np.ndarray, samples: int) -> None:
        """Raise BadUpdate unless the components, in order, share out these classes and samples."""
        held, sizes = np.unique(mixture.labels, return_counts=True)
        if (
            not np.array_equal(held, classes)
            or not np.array_equal(mixture.labels, np.repeat(held, sizes))
            or sizes.max() > self.options.components
            or mixture.counts.min() < 1
            or not _add_up(mixture.counts, samples)
        ):
            raise BadUpdate("its mixture does not describe its classes and samples")
        if isinstance(mixture, TableMixture) and not mixture.has_bounded_groups:
            raise BadUpdate("its mixture's 0/1 inputs vary by more than such inputs can")

    def aggregate(
        self, setup: Setup, server: State, memory: Memory, updates: Sequence[Update], round_: int
    ) -> State:
        """Archive the generators, average the critics, and consolidate the mean."""
        options, state = self.options, KeptServer.of(server)
        archive = Archive.of(state.archive)
        for update in updates:
            generator, owner = KeptGenerator.of(update.state), owner_of(update.client, update.task)
            memory.put(owner, generator.pack())
            archive = archive.with_generator(owner, update.classes, generator.counts)
        if any(update.corrects for update in updates):
            # Every client's critic started from the one that the wrong data taught.
            return self._afresh(setup, archive, memory)
        critics = [KeptUpdate.of(update.state).critic for update in updates]
        critic = average(critics, [update.samples for update in updates])
        replay, x, y = self._draw_samples(setup, archive, memory, updates, round_)
        if options.server_steps:
            critic = self._consolidated(setup, critic, x, y)
        averaged = options.moving_average(state.averaged, critic)
        return KeptServer(critic, replay, archive.pack(), averaged).pack()

    def without(self, setup: Setup, server: State, memory: Memory, client: str) -> Remainder:
        """Return a server whose new classifier is consolidated from the others' generators."""
        whole = Archive.of(KeptServer.of(server).archive)
        archive = whole.only(lambda owner: client_of(owner) != client)
        return Remainder(
            self._afresh(setup, archive, memory),
            np.unique(archive.labels).tolist(),
            [owner for owner in whole.owners if client_of(owner) == client],
        )

    def _afresh(self, setup: Setup, archive: Archive, memory: Memory) -> State:
        """Return a server whose classifier has learnt from nothing but this archive."""
        from_all = replace(self.options, replay_scope="federation", replay_weight=0.5)
        afresh = KeptForm(replace(from_all, server_steps=STEPS_AFRESH))
        critic = self.options.initial_gan(setup).critic
        for number in range(PASSES_AFRESH):
            replay, x, y = afresh._draw_samples(setup, archive, memory, [], number)
            critic = afresh._consolidated(setup, critic, x, y)
        averaged = self.options.moving_average({}, critic)
        return KeptServer(critic, replay, archive.pack(), averaged).pack()

    def illustrate(self, setup: Setup, server: State, count: int) -> dict[int, np.ndarray]:
        replay = KeptGlobal.of(server).replay
        if not replay:
            return {}
        samples, labels = replay["samples"], replay["labels"]
        return {int(label): samples[labels == label][:count] for label in np.unique(labels)}

    def enter_task(self, setup: Setup, job: Job) -> Job:
        """Return the job, with a newly fitted generator if the task or its class counts are new."""
        options, state, y = self.options, KeptClient.of(job.state), to_array(job.y)
        counts = np.bincount(y, minlength=setup.capacity)[list(job.classes)]
        fitted_to = (state.task, state.classes, state.counts.tolist())
        if fitted_to == (job.task, list(job.classes), counts.tolist()):
            return job
        start: Arrays = {}
        if options.components:
            x = to_array(options.encode(setup, job.x).flatten(1))
            rng = numpy_generator(setup.seed, "mixture", job.client, job.task)
            mixture = fit_mixture(x, y, options.components, self._inputs(setup).rank, rng)
            if setup.spec.table:
                mixture = for_table(mixture, setup.spec.table, x, y)
            start = mixture.pack().arrays
        generator = options.initial_gan(setup).generator
        older = sorted({*state.older, *state.classes}) if state.task != job.task else state.older
        state = KeptClient(counts, generator, start, job.task, list(job.classes), older)
        return replace(job, state=state.pack())

    def client_work(self, setup: Setup, job: Job) -> loops.Work:
        options, shared = self.options, KeptGlobal.of(job.shared)
        state = KeptClient.of(job.state)
        shape, keys = (options.local_steps, options.batch_size), ("client", job.round, job.client)
        planner = KeptPlanner(
            options.gan_setup(setup), self._inputs(setup), state.start, shape, options.align, *keys
        )
        known = set(shared.replay["labels"].tolist()) if shared.replay else set()
        wanted = known & set(state.older)
        if options.replay_scope == "federation":
            wanted |= known - set(job.classes)
        real, replay = planner.real(options.encode(setup, job.x), job.y), None
        if wanted and options.replay_weight:
            replay = planner.synthetic([Teacher(shared.replay, sorted(wanted))])
        reference = Teacher(shared.replay, sorted(known)) if known else None
        plan = planner.plan(real, options.loss_weights(), replay, reference)
        return loops.Work(Gan(shared.critic, state.generator).weights, plan)

    def trained(self, job: Job, gan: Gan, loss: float | None) -> Trained:
        state = replace(KeptClient.of(job.state), generator=gan.generator)
        generator = gan.generator if self.options.adversarial else {}
        sent = KeptUpdate(state.counts, generator, state.start, gan.critic)
        return Trained(sent.pack(), state.pack(), loss)

    def _inputs(self, setup: Setup) -> GeneratorInputs:
        return GeneratorInputs(self.options.noise_format(setup), self.options.components)

    def _draw_samples(
        self,
        setup: Setup,
        archive: Archive,
        memory: Memory,
        updates: Sequence[Update],
        round_: int,
    ) -> tuple[Arrays, Tensor, Tensor]:
        """Return the samples that clients get, and the inputs and labels to consolidate on."""
        options, classes = self.options, np.unique(archive.labels)
        rng = numpy_generator(setup.seed, "archive", round_)
        generate = KeptSampler(options.gan_setup(setup), self._inputs(setup), "server", round_)

        def drawn(source: Archive, labels: np.ndarray) -> Tensor:
            chosen = source.choose_generators(options.consulted, rng)
            return chosen.sample(memory, labels, generate, rng)

        used_in_turn = options.local_steps * options.batch_size
        per_class = used_in_turn // (options.replay_reuse * len(classes))
        sent = classes.repeat(max(per_class, FEWEST_SENT))
        batch_size, _ = self._server_batch_and_rate(setup)
        most_batches = max(MOST_POOLED // (batch_size * self._columns(setup)), 1)
        replayed = self._replayed(archive, updates)
        y = replayed.draw_labels(min(options.server_steps, most_batches) * batch_size, rng)
        if replayed is archive or not len(y):  # then each generator is read only once
            x = drawn(archive, np.concatenate([sent, y]))
        else:
            x = torch.cat([drawn(archive, sent), drawn(replayed, y)])
        replay = {"samples": to_array(x[: len(sent)]), "labels": sent}
        return replay, x[len(sent) :], torch.from_numpy(y).to(setup.device)

    def _consolidated(self, setup: Setup, critic: Arrays, x: Tensor, y: Tensor) -> Arrays:
        """Return the critic after `server_steps` on these samples, repeated if they run out."""
        options = self.options
        size, peak_rate = self._server_batch_and_rate(setup)
        batches = cycle(zip(x.split(size), y.split(size), strict=True))
        chosen = list(islice(batches, options.server_steps))
        return consolidate(
            options.gan_setup(setup), critic, chosen, peak_rate, options.weight_decay
        )

    def _server_batch_and_rate(self, setup: Setup) -> tuple[int, float]:
        """Return the batch size and the peak learning rate of a consolidation."""
        batch_factor, rate_factor = TABLE_SERVER_FACTORS if setup.spec.table else SERVER_FACTORS
        return batch_factor * self.options.batch_size, rate_factor * self.options.learning_rate

    def _replayed(self, archive: Archive, updates: Sequence[Update]) -> Archive:
        """Return the part of the archive that the server consolidates from."""
        if not self.options.replay_weight:
            current = {owner_of(update.client, update.task) for update in updates}
            return archive.only(lambda owner: owner in current)
        if self.options.replay_scope == "own":
            picked = {update.client for update in updates}
            return archive.only(lambda owner: client_of(owner) in picked)
        return archive

    def _mixture_template(self, setup: Setup, update: Update) -> Arrays:
        """Return the form of a mixture with as many components as the update says that it has."""
        count = max(np.size(update.state.arrays.get("start.labels", ())), 1)
        columns = self._columns(setup)
        integers = np.broadcast_to(np.int64(0), count)
        flat = np.broadcast_to(np.float32(0), (count, columns))
        axes = np.broadcast_to(np.float32(0), (count, self._inputs(setup).rank, columns))
        arrays = Mixture(integers, integers, flat, axes, flat).pack().arrays
        if setup.spec.table:
            arrays["groups"] = np.zeros(columns, np.int64)
        return arrays

    def _columns(self, setup: Setup) -> int:
        """Return the number of values in one of the GAN's samples."""
        return math.prod(self.options.gan_setup(setup).spec.shape)


def _add_up(counts: np.ndarray, samples: int) -> bool:
    """Return whether these counts divide `samples` among them, without overflowing."""
    return bool(counts.min() >= 0 and counts.max() <= samples and counts.sum() == samples)

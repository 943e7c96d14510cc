"""This module holds FedCIL's options, and what both of its forms derive from them."""

from dataclasses import dataclass, replace
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor

from continual.data.pixels import Side
from continual.methods.base import Setup, average
from continual.methods.fedcil import loops
from continual.methods.fedcil.acgan import Noise, initial_gan
from continual.methods.fedcil.plan import LossWeights
from continual.methods.fedcil.state import Gan
from continual.methods.limits import MAX_STEPS, SampleCount, Steps
from continual.state import Arrays, State, weights_of
from faircfl.config.fields import Count, Fraction, Positive, Weight, Whole

RANDOM_INPUTS = 12  # of the generator, beside the label's code, unless `noise` says otherwise


@dataclass(frozen=True)
class FedCILOptions:
    """These are the options of `FedCIL`.

    The defaults suit a CPU, and conf/preset/fedcil/thesis.yaml has the published values. The names
    in the formulas are those of `FedCIL`'s own description.

    Attributes:
        local_steps: the steps that a client takes each time it is picked.
        server_steps: the steps of consolidation in each round. 0 leaves the plain average.
        batch_size: the real samples in a client's step.
        learning_rate: the learning rate of both networks' Adam optimisers.
        weight_decay: their weight decay.
        initial_deviation: the standard deviation of normal initial weights. None keeps torch's own
            initialisation.
        noise: the number of the generator's inputs, the label's one-hot code among them. None is
            the code and 12 more. Each class that needs more room later adds an input.
        replay_weight: the replayed samples' share of the AC-GAN loss. 0 turns replay off.
        replay_scope: "own" replays only a client's own earlier classes, as published. "federation"
            replays every class that the federation knows.
        replay_reuse: about how often a synthetic sample is used within a round.
        c1: the weight of KL(p(Gg(z, y)) ‖ p(Gl(z′, y))), so that the classifier treats the global
            and the local generator's samples alike.
        c2: the weight of KL(p(Gg(z, y)) ‖ p(x)), so that it treats the global generator's samples
            and real ones alike.
        c3: the weight of the cross-entropy of p(Gg(z, y)), so that it classifies the global
            generator's samples correctly.
        label_scale: the value that stands for 1 in the label's code. As published it is 1. This
            option and the next two let a small GAN converge in few steps.
        fake_class_weight: the weight of the classifier's loss on its own generator's samples. As
            published it is 1.
        matching: the weight of a loss that pulls the generator's mean sample of each class to the
            data's. As published it is 0.
        align: whether to match sample by sample instead, each from noise of its own. That keeps
            classes varied, but the generator then resembles its data more.
        averaging: above 0, predictions use a moving average of the server's classifier, which keeps
            this share in each round.
        federate: if false, every client learns alone, in the averaged form. `control=alone` does
            that with either form.
        image_size: the GAN shrinks larger images to this many pixels a side, for its own use.
        generators: with "kept", the server keeps a generator for each task of each client. With
            "averaged", it averages them into one, as published.
        components: the most Gaussians in the mixture that a kept generator's samples of a class
            start from. 0 is no mixture.
        adversarial: if false, the mixture is the whole of a kept generator, and only the classifier
            is trained.
        consulted: how many kept generators the server reads in a round. It reads more if it takes
            more to cover every class.
    """

    local_steps: Steps = 25
    server_steps: Annotated[Whole, Field(le=MAX_STEPS)] = 40
    batch_size: Count = 32
    learning_rate: Positive = 1e-3
    weight_decay: Weight = 1e-5
    initial_deviation: Positive | None = None
    noise: Count | None = None
    replay_weight: Fraction = 0.5
    replay_scope: Literal["own", "federation"] = "federation"
    replay_reuse: SampleCount = 8
    c1: Weight = 1.0
    c2: Weight = 1.0
    c3: Weight = 1.0
    label_scale: Positive = 4.0
    fake_class_weight: Weight = 0.0
    matching: Weight = 30.0
    align: bool = False
    averaging: Fraction = 0.0
    federate: bool = True
    image_size: Side | None = None
    generators: Literal["kept", "averaged"] = "kept"
    components: Whole = 16
    adversarial: bool = True
    consulted: Count = 32

    @property
    def keeps_generators(self) -> bool:
        """This is false for the averaged form, which is the only one without a server."""
        return self.generators == "kept" and self.federate

    @property
    def mixture_components(self) -> int:
        """This is `components` where the form has mixtures, and otherwise 0."""
        return self.components if self.keeps_generators else 0

    def gan_setup(self, setup: Setup) -> Setup:
        """Return the setup as the GAN sees it, with images shrunk to `image_size`."""
        channels, *sides = setup.spec.shape
        if self.image_size is None or max(sides) <= self.image_size:
            return setup
        shape = (channels, self.image_size, self.image_size)
        return replace(setup, spec=replace(setup.spec, shape=shape))

    def encode(self, setup: Setup, x: Tensor) -> Tensor:
        """Return images shrunk to `image_size`, in whole grey levels as `data.size` does it.

        This is `Method.encode` for `FedCIL`, and the forms apply it to the training data too.
        """
        spec = self.gan_setup(setup).spec
        if spec == setup.spec:
            return x
        pixels = ((x + 1) * 127.5).round().clamp(0, 255)
        small = torch.nn.functional.interpolate(
            pixels, spec.shape[1:], mode="bilinear", antialias=True
        )
        return small.round().clamp(0, 255) / 127.5 - 1

    def initial_gan(self, setup: Setup) -> Gan:
        """Return the untrained GAN's weights, which follow from the seed."""
        recipe = self.recipe(setup)
        gan = initial_gan(recipe.setup, recipe.noise, self.initial_deviation, recipe.residual)
        return Gan.of(State(weights_of(gan)))

    def moving_average(self, earlier: Arrays, critic: Arrays) -> Arrays:
        """Return the critic's next moving average after `earlier`, or nothing if it is off."""
        if not self.averaging:
            return {}
        return average([earlier or critic, critic], [self.averaging, 1 - self.averaging])

    def noise_format(self, setup: Setup) -> Noise:
        """Return the form of the generator's noise."""
        return Noise(self.noise or setup.capacity + RANDOM_INPUTS, setup.capacity, self.label_scale)

    def loss_weights(self) -> LossWeights:
        return LossWeights(
            self.replay_weight, self.c1, self.c2, self.c3, self.fake_class_weight, self.matching
        )

    def recipe(self, setup: Setup) -> loops.Recipe:
        """Return what a trainer of the GAN is built from."""
        return loops.Recipe(
            setup=self.gan_setup(setup),
            noise=self.noise_format(setup).size + self.mixture_components,
            learning_rate=self.learning_rate,
            weight_decay=self.weight_decay,
            residual=self.mixture_components > 0,
            adversarial=self.adversarial,
        )

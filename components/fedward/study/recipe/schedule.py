"""The rules for the loss, the optimiser, and the length of training."""

import math

from fedward.study.recipe.choices import Choices
from fedward.study.recipe.cost import Design, Resources

_MOST_PASSES, _MOST_PRIVATE_PASSES = 300, 30
_LEAST_USEFUL_STEPS = 500
"""Even a few small images take so many."""
_FEWEST_ROUNDS, _MOST_ROUNDS = 5, 200
_MOST_FOR_VALIDATION = 0.2
"""Of the time."""


def choose_optimisation(choices: Choices, design: Design) -> None:
    if private := choices.study.privacy.in_training:
        choices.choose("training.batch_size", design.batch, "Large, so that the gradients outweigh the noise.")
    else:
        choices.choose("training.batch_size", design.batch, "Small batches make many steps.")
    if design.dimensions == 2 and not private:
        choices.choose("training.loss", "batch_dice_ce", "An image may lack the region, so Dice spans the batch.")
    else:
        choices.choose("training.loss", "dice_ce", "Dice for rare regions, and cross-entropy for a steady gradient.")
    optimizer = choices.choose("training.optimizer", "adamw", "It needs the fewest steps.")
    choices.choose("training.lr", 0.03 if optimizer == "sgd" else 0.003, "For a short training with this optimiser.")


def choose_schedule(choices: Choices, design: Design, resources: Resources) -> float:
    """Returns a site's work in training steps. Each round's validation counts as the steps that take as long."""
    study, cases = choices.study, resources.cases_at_a_site
    if study.privacy.in_training:
        passes, useful = _MOST_PRIVATE_PASSES, _MOST_PRIVATE_PASSES * cases / design.batch
    else:
        patches = cases * max(math.prod(design.image) / math.prod(design.patch), 1)
        passes, useful = _MOST_PASSES, max(_MOST_PASSES * patches / design.batch, _LEAST_USEFUL_STEPS)
    holdout, affordable = study.holdout, resources.steps(design)
    validation = design.scoring_steps() * cases * holdout.validation / (1 - holdout.validation - holdout.test)

    # About as many rounds as steps in each.
    rounds = min(max(round(math.sqrt(min(affordable, useful))), _FEWEST_ROUNDS), _MOST_ROUNDS)
    rounds = max(min(rounds, int(affordable / (1 + validation / _MOST_FOR_VALIDATION))), 1)
    rounds = choices.choose("training.rounds", rounds, "Enough that the sites' models do not drift apart.")
    in_time = affordable - rounds * validation
    limit = f"about {passes} passes over the data"
    if in_time < useful:
        limit = f"{resources.minutes:g} minutes at the slowest site"
    steps = None
    if choices.is_open("training.local_epochs") or not choices.is_open("training.local_steps"):
        steps = max(int(min(in_time, useful) / rounds), 1)
        steps = choices.choose("training.local_steps", steps, f"All rounds together make {limit}.")
    return rounds * ((steps or study.training.local_epochs * math.ceil(cases / design.batch)) + validation)

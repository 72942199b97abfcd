import numpy as np
import pytest

from fedward.compression.entropy import encode_symbols
from fedward.compression.linear import Grid
from fedward.compression.projection import INPUTS, OUTPUTS, Projection, find_directions
from fedward.errors import PayloadError
from fedward.study.compression import Link
from fedward.wire.update import Layout, TensorSpec, Update, norm, size_of

SHAPES = [(96, 64, 3, 3), (96,), (40, 300), (64, 3, 7, 7), (24, 16, 3, 3, 3), (4, 8), (8, 600), (0,)]
LAYOUT = Layout(tuple(TensorSpec(str(place), shape) for place, shape in enumerate(SHAPES)))
LINK = Link(codec="linear", ratio=10)


def noise(seed):
    return np.random.default_rng(seed).standard_normal(LAYOUT.size, np.float32)


def projection(directions):
    return Projection(SHAPES, directions, np.random.PCG64(0))


@pytest.mark.parametrize("axis", [INPUTS, OUTPUTS])
@pytest.mark.parametrize("scale", [0, 1e-25, 1, 1e25])
def test_it_is_a_projection_that_keeps_to_its_allowance(axis, scale):
    one = projection(find_directions(noise(0) * np.float32(scale), SHAPES, axis, 20_000, np.random.default_rng(0)))
    kept = one.put(one.take(values := noise(1)))
    assert 6_000 < sum(one.counts) <= 10_100
    np.testing.assert_allclose(one.put(one.take(kept)), kept, atol=1e-4)
    assert norm(kept) ** 2 + norm(values - kept) ** 2 == pytest.approx(norm(values) ** 2, rel=0.002)


def test_directions_that_repeat_each_other_cannot_make_a_residual_grow():
    found = find_directions(noise(0), SHAPES, INPUTS, 20_000, np.random.default_rng(0))
    count = sum(rank * (shape[1] if shape[1:] else 0) for rank, shape in zip(found.ranks, SHAPES, strict=True))
    one = projection(found._replace(levels=encode_symbols(np.full(count, 250, np.uint8))))
    values = noise(1)
    assert norm(values - one.put(one.take(values))) < norm(values)


@pytest.mark.parametrize("change", [{"ranks": ()}, {"ranks": (10**9,) * len(SHAPES)}, {"depths": b""}])
def test_directions_that_do_not_fit_the_model_are_rejected(change):
    with pytest.raises(PayloadError):
        projection(find_directions(noise(0), SHAPES, INPUTS, 20_000, np.random.default_rng(0))._replace(**change))


def test_two_sums_find_most_of_a_low_rank_mean_from_no_knowledge():
    random, weights, shapes = np.random.default_rng(0), [5, 3, 2], [(256, 128, 3, 3)]
    layout = Layout((TensorSpec("weight", shapes[0]),))
    common = (random.standard_normal((256, 2)) @ random.standard_normal((2, 128))).repeat(9)
    owed = [(common + 0.3 * random.standard_normal(common.size)).astype(np.float32) for _ in weights]
    mean, total = np.average(owed, axis=0, weights=weights), 0
    seen = random.standard_normal(size_of(shapes), np.float32)
    for number, (axis, reach) in enumerate([(INPUTS, 10), (OUTPUTS, 30)]):
        grid = Grid(LINK, layout, 0, number, weights, [reach], find_directions(seen, shapes, axis, 12_000, random))
        parts = [grid.encode(Update(own), place) for place, own in enumerate(owed)]
        short, long = (sum(part[field] for part in parts) for field in (0, 1))
        assert np.abs(short).max() < 2 ** (grid.bits - 1)
        owed = [own - part[2] for own, part in zip(owed, parts, strict=True)]
        total += (seen := grid.decode(short, long, range(3))[0].delta)
    np.testing.assert_allclose(total + np.average(owed, axis=0, weights=weights), mean, atol=1e-4)
    assert norm(total - mean) < 0.35 * norm(mean)


def test_a_ratio_takes_the_place_of_the_fraction():
    assert (LINK.fraction, LINK.levels, Link.model_validate(LINK.model_dump())) == (None, 3, LINK)
    with pytest.raises(ValueError, match="give ratio or fraction, not both"):
        Link(codec="linear", ratio=10, fraction=0.5)


def test_a_model_of_only_small_tensors_travels_whole_in_the_second_sum():
    shapes, values = [(4, 8), (4,)], noise(0)[:36]
    found = (find_directions(values, shapes, axis, 0, np.random.default_rng(0)) for axis in (INPUTS, OUTPUTS))
    first, second = (Projection(shapes, one, np.random.PCG64(0)) for one in found)
    assert not first.put(first.take(values)).any()
    np.testing.assert_allclose(second.put(second.take(values)), values, atol=1e-5)

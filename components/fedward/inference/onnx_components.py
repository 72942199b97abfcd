"""`keep_largest_components` in ONNX's own operators, which have none for connected components."""

from collections.abc import Sequence

import numpy as np
import onnx
from onnx import compose, numpy_helper, parser

# Each voxel starts with its own number, and takes its neighbours' greatest until nothing changes.
# The numbers differ between regions and images too, so one count serves all.
_GRAPH = """
largest (float[] logits) => (float[] kept) {{
    shape = Shape(logits)
    size = Size(logits)
    positive = Greater(logits, zero)
    chosen = And(positive, regions)
    inside = Cast<to = 11>(chosen)
    end = Add(size, one)
    flat_numbers = Range(one, end, one)
    whole_numbers = Reshape(flat_numbers, shape)
    numbers = Cast<to = 11>(whole_numbers)
    first = Mul(numbers, inside)
    spread = Loop(, yes, first) <body = step (int64 turn, bool go, double[{any}] before)
        => (bool changed, double[{any}] after) {{
        pooled = MaxPool<kernel_shape = {kernel}, pads = {pads}>(before)
        after = Mul(pooled, inside)
        change = Sub(after, before)
        most = ReduceMax<keepdims = 0>(change)
        changed = Cast<to = 9>(most)
    }}>

    components = Cast<to = 7>(spread)
    flat_components = Reshape(components, flat)
    ones = Cast<to = 1>(chosen)
    flat_ones = Reshape(ones, flat)
    length = Reshape(end, flat)
    zeros = ConstantOfShape(length)
    sizes = ScatterElements<reduction = "add">(zeros, flat_components, flat_ones)
    own_sizes = Gather(sizes, components)
    by_region = Flatten<axis = 2>(own_sizes)
    components_by_region = Flatten<axis = 2>(components)
    places = ArgMax<axis = 1>(by_region)
    largest = GatherElements<axis = 1>(components_by_region, places)
    flat_same = Equal(components_by_region, largest)
    same = Reshape(flat_same, shape)
    other = Not(same)
    dropped = And(chosen, other)
    negated = Neg(logits)
    kept = Where(dropped, negated, logits)
}}
"""


def insert_largest_components(graph: onnx.GraphProto, logits: str, chosen: Sequence[bool], dimensions: int) -> None:
    """Whatever read the value `logits` then reads them with only the chosen regions' largest components."""
    text = _GRAPH.format(any=", ".join("?" * (dimensions + 2)), kernel=[3] * dimensions, pads=[1] * 2 * dimensions)
    guest = parser.parse_graph(text)
    regions = np.reshape(chosen, (-1, *[1] * dimensions))
    constants = {"zero": np.float32(0), "one": 1, "yes": True, "flat": [-1], "regions": regions}
    guest.initializer.extend(numpy_helper.from_array(np.asarray(values), name) for name, values in constants.items())
    guest = compose.add_prefix_graph(guest, "components_")
    maker = next(place for place, node in enumerate(graph.node) if logits in node.output)
    graph.node[maker].output[0], guest.node[-1].output[0] = guest.input[0].name, logits
    graph.initializer.extend(guest.initializer)
    for place, node in enumerate(guest.node, maker + 1):
        graph.node.insert(place, node)

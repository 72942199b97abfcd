"""The sliding windows of `window_logits` as an ONNX loop, so that one file takes a whole volume."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx
from monai.data.utils import compute_importance_map
from onnx import compose, helper, numpy_helper, parser

from fedward.inference.onnx_graph import OPSET
from fedward.training.windows import OVERLAP

# `sums` holds each region's weighted logits and, as one more channel, the weights.
_GRAPH = """
volume (float[1, {channels}, R, A, S] image) => (float[1, {regions}, R, A, S] probabilities) {{
    scaling_image = Identity(image)
    own = Shape<start = 2>(image)
    sides = Max(own, patch)
    lacking = Sub(sides, own)
    before = Div(lacking, two)
    after = Sub(lacking, before)
    margins = Concat<axis = 0>(before, after)
    padded = Pad(scaling_scaled, margins, , space)

    last = Sub(sides, patch)
    reach = Add(last, stride_less_one)
    strides = Div(reach, stride)
    counts = Add(strides, one)
    windows = ReduceProd<keepdims = 0>(counts)
    along_r, along_a, along_s = Split<num_outputs = 3>(counts)
    plane = Mul(along_a, along_s)
    place_values = Concat<axis = 0>(plane, along_s, one)
    sums_shape = Concat<axis = 0>(sums_lead, sides)
    zeros = ConstantOfShape(sums_shape)

    sums = Loop(windows, , zeros) <body = window (int64 number, bool go, float[1, ?, ?, ?, ?] so_far)
        => (bool go_on, float[1, ?, ?, ?, ?] more) {{
        digits = Div(number, place_values)
        place = Mod(digits, counts)
        even = Mul(place, stride)
        start = Min(even, last)
        end = Add(start, patch)
        network_image = Slice(padded, start, end, space)
        weighted = Mul(network_logits, importance)
        both = Concat<axis = 1>(weighted, importance)
        beyond = Sub(last, start)
        around = Concat<axis = 0>(start, beyond)
        placed = Pad(both, around, , space)
        more = Add(so_far, placed)
        go_on = Identity(go)
    }}>

    own_end = Add(before, own)
    cropped = Slice(sums, before, own_end, space)
    logit_sums, weights = Split<axis = 1>(cropped, sums_parts)
    logits = Div(logit_sums, weights)
    probabilities = Sigmoid(logits)
}}
"""


def over_windows(
    scaling: bytes, network: bytes, shape: Sequence[int], regions: int, metadata: Mapping[str, str]
) -> bytes:
    """`scaling` gives `scaled` for a volume, and `network` gives `logits` for a window of `shape`."""
    channels, *patch = shape
    stride = np.array([max(int(side * (1 - OVERLAP)), 1) for side in patch])
    constants = {
        "one": [1],
        "two": [2],
        "space": [2, 3, 4],
        "patch": patch,
        "stride": stride,
        "stride_less_one": stride - 1,
        "sums_lead": [1, regions + 1],
        "sums_parts": [regions, 1],
        "importance": compute_importance_map(tuple(patch), mode="gaussian").numpy()[None, None],
    }
    graph = parser.parse_graph(_GRAPH.format(channels=channels, regions=regions))
    graph.initializer.extend(numpy_helper.from_array(np.asarray(values), name) for name, values in constants.items())
    loop = next(node for node in graph.node if node.op_type == "Loop").attribute[0].g
    for prefix, content, host in (("network_", network, loop), ("scaling_", scaling, graph)):
        part = onnx.load_from_string(content)
        guest = compose.add_prefix_graph(part.graph, prefix)
        graph.initializer.extend(guest.initializer)
        after = 1 + next(place for place, node in enumerate(host.node) if guest.input[0].name in node.output)
        for place, node in enumerate(guest.node, after):
            host.node.insert(place, node)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=part.ir_version)
    helper.set_model_props(model, dict(metadata))
    return model.SerializeToString()

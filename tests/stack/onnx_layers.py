"""Runs a small convolutional network, with a head of the usual layers, in ONNX Runtime."""

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

BATCH, CHANNELS, SIDE = 8, 64, 224
SHAPES = {"filter": (CHANNELS, 3, 3, 3), "channel": (CHANNELS,), "square": (CHANNELS, CHANNELS)}
SHAPES["up"] = (CHANNELS, CHANNELS, 2, 2)
LAYERS = [
    ("Conv", ["filter", "channel"], {"pads": [1] * 4}),
    ("Relu", [], {}),
    ("BatchNormalization", ["channel"] * 4, {}),
    ("MaxPool", [], {"kernel_shape": [2, 2], "strides": [2, 2]}),
    ("InstanceNormalization", ["channel"] * 2, {}),
    ("AveragePool", [], {"kernel_shape": [2, 2], "strides": [2, 2]}),
    ("ConvTranspose", ["up", "channel"], {"strides": [2, 2]}),
    ("ReduceMax", [], {"axes": [2]}),
    ("GlobalAveragePool", [], {}),
    ("Flatten", [], {}),
    ("Gemm", ["square", "channel"], {}),
    ("LayerNormalization", ["channel"] * 2, {}),
    ("Softmax", [], {}),
    ("ReduceL2", [], {"axes": [0]}),
    ("ArgMax", [], {"axis": 1}),
]
nodes = [
    helper.make_node(kind, [str(place), *weights], [str(place + 1)], **attributes)
    for place, (kind, weights, attributes) in enumerate(LAYERS)
]
graph = helper.make_graph(
    nodes,
    "layers",
    [helper.make_tensor_value_info("0", TensorProto.FLOAT, [BATCH, 3, SIDE, SIDE])],
    [helper.make_tensor_value_info(str(len(nodes)), TensorProto.INT64, [1, 1])],
    [numpy_helper.from_array(np.ones(shape, "f"), name) for name, shape in SHAPES.items()],
)
model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
onnxruntime.preload_dlls()
session = onnxruntime.InferenceSession(model.SerializeToString(), None, ["CUDAExecutionProvider"])
session.disable_fallback()
session.run(None, {"0": np.ones((BATCH, 3, SIDE, SIDE), "f")})
print(session.get_providers())

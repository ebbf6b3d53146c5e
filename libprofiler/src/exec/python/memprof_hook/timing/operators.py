"""What a call is for the card, by its name and its shapes: a pass, a product or attention."""

import math
import re
from typing import Any, NamedTuple

import torch

# Whatever one of PyTorch's own calls does with so few elements, its time is its kernels' latency.
FEW_ELEMENTS = 1 << 16
PRODUCTS = {"linear", "matmul", "mm", "bmm", "addmm", "baddbmm"}
CONVOLUTION = re.compile(r"conv(_transpose)?\dd|convolution(_backward)?")
ATTENTION = re.compile(r"scaled_dot_product_(flash_|efficient_|cudnn_)?attention(_backward)?")
# These move one element at a time, and read as much as they write.
_MOVES = set(
    """cat stack embedding getitem index index_select gather repeat repeat_interleave pad roll take
    one_hot""".split()  # noqa: SIM905
)
# These write their last operand into a part of their first.
_WRITES = {"setitem", "index_copy", "index_add", "index_put_impl", "scatter", "scatter_add"}
# These take several passes, one a kernel.
_RANKINGS = {"topk", "sort", "argsort", "histc"}
# Arithmetic bounds these, so their bytes say nothing of their time.
_ARITHMETIC = re.compile(
    r"mm|matmul|linear$|einsum|tensordot|conv(?!ert)|attention|attn|rnn|lstm|gru|linalg_(?!vector)|"
    r"fft|dist$|solve|inverse|cholesky|svd|transformer|^(backward|grad)$"
)
# Other libraries' operators that are known to be a pass, by their whole names.
_OTHERS_PASSES = re.compile(r"^(fsdp|inductor|prims)::|quant|optimizer|norm|rope|cast|copy")
_COMMUNICATION = ("c10d::", "_c10d_functional", "c10d_functional", "_dtensor::")
# The backward pass has five products to the forward's two.
_ATTENTION_BACKWARD = 2.5


class Shape(NamedTuple):
    sizes: tuple[int, ...]
    dtype: Any
    contiguous: bool
    on_gpu: bool

    @property
    def elements(self) -> int:
        return math.prod(self.sizes)

    @property
    def bytes(self) -> int:
        return int(self.elements * self.dtype.itemsize)


# Each of these has the fields of its namesake in analysis/timing/operators.hpp.
class Pass(NamedTuple):
    elements: float = 0
    bytes: float = 0
    strided: bool = False


class Matmul(NamedTuple):
    rows: float
    outputs: int
    inputs: int
    matrices: float
    arithmetic: str
    taps: int = 1


class Attention(NamedTuple):
    batch: int
    heads: int
    kv_heads: int
    queries: int
    keys: int
    attended: float
    key_dim: int
    value_dim: int
    cached_bytes: int
    dtype: str
    masked: bool


Operator = Pass | Matmul | Attention


class Call(NamedTuple):
    # As "aten::add_".
    whole_name: str
    # Its Boolean arguments, in their order.
    flags: tuple[bool, ...]
    inputs: tuple[Shape, ...]
    out: Shape
    launches: int = 1


def short_name(whole_name: str) -> str:
    return whole_name.rpartition("::")[2].partition(".")[0].strip("_")


def _has_bf16() -> bool:
    return bool(torch.cuda.get_device_capability()[0] >= 8)


def _takes_tf32(backend: Any) -> bool:
    precision = getattr(getattr(backend, "conv", backend), "fp32_precision", None)
    return _has_bf16() and bool(backend.allow_tf32 if precision is None else precision == "tf32")


def _in_floats(product: Matmul, dtype: Any, backend: Any) -> Matmul | None:
    if dtype == torch.float32 and _takes_tf32(backend):
        # Twice the bytes of 16-bit floats, at half of their rate.
        return product._replace(inputs=2 * product.inputs)
    if dtype == torch.float16 or (dtype == torch.bfloat16 and _has_bf16()):
        return product
    is_known = dtype in (torch.float32, torch.bfloat16)
    return product._replace(arithmetic="fp32") if is_known else None


def product(name: str, inputs: tuple[Shape, ...], out: Shape) -> Operator | None:
    left, right = inputs[1:3] if name in ("addmm", "baddbmm") else inputs[:2]
    if not out.elements:
        return Pass()
    depth, outputs = left.sizes[-1], out.sizes[-1] if len(right.sizes) > 1 else 1
    rows, matrices = out.elements / outputs, float(math.prod(right.sizes[:-2]))
    if "grouped_mm" in name and len(right.sizes) == 2:
        # The experts' gradients: each has a part of the depth.
        rows = left.sizes[0]
    elif "grouped_mm" in name:
        matrices *= 1 - (1 - 1 / matrices) ** rows
    matmul = Matmul(rows / matrices, outputs, depth, matrices, "half")
    if left.dtype.itemsize == 1:
        return matmul._replace(arithmetic="fp8" if left.dtype.is_floating_point else "int8")
    # Under autocast, the result has the dtype that was multiplied.
    dtype = min(left.dtype, out.dtype, key=lambda each: each.itemsize)
    return _in_floats(matmul, dtype, torch.backends.cuda.matmul)


def attention(inputs: tuple[Shape, ...], causal: bool, masked: bool, backward: bool) -> Any:
    q, k, v = (shape.sizes for shape in inputs[:3])
    if len(q) != 4:
        return None
    attended = (min(q[2], k[2]) + 1) / 2 if causal else k[2]
    attended *= _ATTENTION_BACKWARD if backward else 1
    dtype = {torch.float16: "fp16", torch.bfloat16: "bf16"}.get(inputs[0].dtype, "fp32")
    cached = (k[3] + v[3]) * inputs[1].dtype.itemsize
    return Attention(q[0], q[1], k[1], q[2], k[2], attended, k[3], v[3], cached, dtype, masked)


def _fused_attention(name: str, call: Call) -> Operator | None:
    backward = name.endswith("backward")
    inputs = call.inputs[1:] if backward else call.inputs
    # These two first say whether to keep what the backward pass needs.
    flags = call.flags[1:] if not backward and re.search("efficient|cudnn", name) else call.flags
    is_chosen = name != "scaled_dot_product_attention"
    masked = "efficient" in name if is_chosen else len(inputs) > 3
    return attention(inputs, any(flags[:1]), masked, backward)  # type: ignore[no-any-return]


def _convolution(name: str, call: Call) -> Operator | None:
    """As the product that cuDNN makes of it."""
    backward = name.endswith("backward")
    out, image, weight = call.inputs[:3] if backward else (call.out, *call.inputs[:2])
    # The gradients of the image and of the weight each take as much as the forward pass.
    products = max(1, sum(call.flags[1:3] or (True, True))) if backward else 1
    if weight.sizes[1] == 1:
        return Pass(products * out.elements, 2 * products * out.bytes, True)
    side = image if "transpose" in name or any(call.flags[:1]) else out
    filters, depth = weight.sizes[0], math.prod(weight.sizes[1:])
    taps = math.prod(weight.sizes[2:])
    matmul = Matmul(side.elements / filters, filters, depth, products, "half", taps)
    return _in_floats(matmul, out.dtype, torch.backends.cudnn)


def _pass(name: str, call: Call) -> Operator | None:
    inputs, out = call.inputs, call.out
    on_gpu = [shape for shape in (*inputs, out) if shape.on_gpu]
    most = max((shape.elements for shape in on_gpu), default=0)
    moved = sum(shape.bytes for shape in on_gpu)
    is_ours = call.whole_name.startswith("aten::")
    if is_ours and _ARITHMETIC.search(name) and most > FEW_ELEMENTS:
        return None
    if not is_ours and (_ARITHMETIC.search(name) or not _OTHERS_PASSES.search(call.whole_name)):
        return None
    if name in _MOVES:
        return Pass(out.elements, 2 * out.bytes, True)
    if name in _WRITES and inputs:
        return Pass(inputs[-1].elements, 2 * inputs[-1].bytes, True)
    if name in _RANKINGS:
        return Pass(most * call.launches, moved * call.launches, True)
    operands = [shape for shape in inputs if shape.sizes]
    # A reduction reads in vectors, and so does the narrowing of FP32.
    strided = out.elements == most and any(
        not shape.contiguous or shape.elements != most or shape.bytes < out.bytes
        for shape in operands
    )
    is_plain = is_ours and not re.search("norm|softmax|foreach|fused|backward", name)
    return Pass(most, moved, strided and is_plain)


def operator_of(call: Call) -> Operator | None:
    """None where there is no curve for it."""
    name, inputs, out = short_name(call.whole_name), call.inputs, call.out
    crosses = any(not shape.on_gpu and shape.elements > FEW_ELEMENTS for shape in (*inputs, out))
    # The virtual GPU itself tells of collectives, and of copies to and from the host.
    if crosses or call.whole_name.startswith(_COMMUNICATION):
        return Pass()
    if name in ("gemv_4bit", "gemm_4bit", "int8_scaled_mm", "int8_mixed_scaled_mm"):
        kind = "int8" if "int8" in name else "nibble_weights"
        return Matmul(out.elements / out.sizes[-1], out.sizes[-1], inputs[0].sizes[-1], 1, kind)
    if is_product(name):
        return product(name, inputs, out)
    if ATTENTION.fullmatch(name):
        return _fused_attention(name, call)
    if CONVOLUTION.fullmatch(name):
        return _convolution(name, call)
    if name == "linalg_solve_triangular":
        size, width = out.sizes[-2:]
        return Matmul(size, width, size, math.prod(out.sizes[:-2]), "fp32")
    return _pass(name, call)


def is_product(name: str) -> bool:
    return name in PRODUCTS or "grouped_mm" in name or name.startswith(("scaled_mm", "int_mm"))

"""Records the calls that launch kernels on the virtual GPU, by their shapes, for C++ to price."""

import collections
import math
from typing import Any, NamedTuple

import torch

Tensor = torch.Tensor
Operator = dict[str, dict[str, Any]]

# Whatever one of PyTorch's own calls does with so few elements, its time is its kernels' latency.
_FEW_ELEMENTS = 1 << 16
# One pass over their operands, by name without underscores at the ends.
_PASSES = set(
    """abs add addcmul all amax amin and any arange argmax argmin bool bfloat16 clamp clamp_max
    clamp_min clone contiguous copy cos cumsum div dropout eq exp fill float floor_divide floordiv
    full full_like ge gelu gt half iadd imul invert isin isub itruediv le leaky_relu log
    logical_and logical_not logical_or long lt masked_fill max mean min mul ne neg new_ones
    new_zeros ones ones_like or pow radd reciprocal relu rmul round rsqrt rsub sigmoid silu sin
    softplus sqrt square sub sum tanh to tril triu truediv type_as where zero zeros zeros_like
    layer_norm rms_norm softmax log_softmax reshape flatten int8_vectorwise_quant
    dequantize_blockwise type polar""".split()  # noqa: SIM905
)
# These move one element at a time, and read as much as they write.
_MOVES = set(
    """cat stack embedding getitem index_select gather repeat repeat_interleave pad roll take
    one_hot""".split()  # noqa: SIM905
)
# These write their last operand into a part of their first.
_WRITES = {"setitem", "index_copy", "index_add", "scatter"}
# These take several passes, one a kernel.
_RANKINGS = {"topk", "sort", "argsort", "histc"}
_NUMBERS = {int, float, bool, type(None)}
_PRODUCTS = {"linear", "matmul", "mm", "bmm", "addmm", "baddbmm"}


class _Shape(NamedTuple):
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


def _pass(elements: int, size: float, strided: bool) -> Operator:
    return {"pass": {"elements": elements, "bytes": size, "strided": strided}}


def _matmul(rows: float, outputs: int, inputs: int, matrices: float, kind: str) -> Operator:
    shape = {"rows": rows, "outputs": outputs, "inputs": inputs, "matrices": matrices}
    return {"matmul": shape | {"arithmetic": kind}}


def _name_of(func: Any) -> str:
    return str(getattr(func, "__name__", "")).partition(".")[0].strip("_")


def _takes_tf32() -> bool:
    matmul = torch.backends.cuda.matmul
    precision = getattr(matmul, "fp32_precision", None)
    return bool(matmul.allow_tf32 if precision is None else precision == "tf32")


def _product(name: str, inputs: list[_Shape], out: _Shape, has_bf16: bool) -> Operator | None:
    left, right = inputs[1:3] if name in ("addmm", "baddbmm") else inputs[:2]
    # Under autocast, the result has the dtype that was multiplied.
    if out.dtype not in (torch.float32, torch.float16, torch.bfloat16) or not out.elements:
        return None
    narrow = out.dtype == torch.float16 or (out.dtype == torch.bfloat16 and has_bf16)
    kind = "half" if narrow else "fp32"
    depth, outputs = left.sizes[-1], out.sizes[-1] if len(right.sizes) > 1 else 1
    rows, matrices = out.elements / outputs, float(math.prod(right.sizes[:-2]))
    if out.dtype == torch.float32 and has_bf16 and _takes_tf32():
        # Twice the bytes of 16-bit floats, at half of their rate.
        kind, depth = "half", 2 * depth
    if "grouped_mm" in name:
        matrices *= 1 - (1 - 1 / matrices) ** rows
    return _matmul(rows / matrices, outputs, depth, matrices, kind)


def _attention(inputs: list[_Shape], causal: bool) -> Operator | None:
    q, k, v = (shape.sizes for shape in inputs[:3])
    if len(q) != 4:
        return None
    shape = {"batch": q[0], "heads": q[1], "kv_heads": k[1], "queries": q[2], "keys": k[2]}
    return {
        "attention": shape
        | {"attended": (min(q[2], k[2]) + 1) / 2 if causal else k[2]}
        | {"key_dim": k[3], "value_dim": v[3]}
        | {"cached_bytes": (k[3] + v[3]) * inputs[1].dtype.itemsize},
        "sdpa": {
            "dtype": {torch.float16: "fp16", torch.bfloat16: "bf16"}.get(inputs[0].dtype, "fp32"),
            "masked": len(inputs) > 3,
        },
    }


def _operator(name: str, key: Any, launches: int, has_bf16: bool) -> Operator | None:
    """None where there is no curve for it."""
    func, causal, *described = key
    *inputs, out = (_Shape(*shape) for shape in described)
    # It crosses to the host, or from it.
    if any(not shape.on_gpu and shape.elements > _FEW_ELEMENTS for shape in (*inputs, out)):
        return None
    if name in _PRODUCTS or "grouped_mm" in name:
        return _product(name, inputs, out, has_bf16)
    if name == "scaled_dot_product_attention":
        return _attention(inputs, causal)
    if name in ("gemv_4bit", "gemm_4bit", "int8_scaled_mm", "int8_mixed_scaled_mm"):
        kind = "int8" if "int8" in name else "nibble_weights"
        return _matmul(out.elements / out.sizes[-1], out.sizes[-1], inputs[0].sizes[-1], 1, kind)
    if name == "linalg_solve_triangular":
        size, width = out.sizes[-2:]
        return _matmul(size, width, size, math.prod(out.sizes[:-2]), "fp32")
    most = max(shape.elements for shape in (*inputs, out))
    moved = sum(shape.bytes for shape in (*inputs, out))
    if name in _MOVES or (name == "conv1d" and inputs[1].sizes[1] == 1):
        return _pass(out.elements, 2 * out.bytes, True)
    if name in _WRITES and inputs:
        return _pass(inputs[-1].elements, 2 * inputs[-1].bytes, True)
    if name in _RANKINGS:
        return _pass(most * launches, moved * launches, True)
    if name == "dequantize_4bit":
        return _pass(most, moved, False)
    is_ours = getattr(func, "_name", getattr(func, "_qualified_op_name", "aten::"))[:6] == "aten::"
    if name not in _PASSES and (most > _FEW_ELEMENTS or not is_ours):
        return None
    operands = [shape for shape in inputs if shape.sizes]
    # A reduction reads in vectors, and so does the narrowing of FP32.
    strided = out.elements == most and any(
        not shape.contiguous or shape.elements != most or shape.bytes < out.bytes
        for shape in operands
    )
    return _pass(most, moved, strided and "norm" not in name)


class Operators:
    def __init__(self, counters: Any) -> None:
        # Is told of each result, for its shape.
        self.stacks: Any = None
        """`counters` begins with the virtual GPU's launches."""
        self._counters = counters
        self._calls: collections.Counter[Any] | None = None
        self._began = 0
        self.products_outside = 0
        self._unsent: dict[str, collections.Counter[Any]] = {}
        self._launches: collections.Counter[str] = collections.Counter()

    def begin(self) -> None:
        if self._calls is None:
            self._calls, self._began = collections.Counter(), self._counters[0]

    def note(self, func: Any, args: Any, kwargs: Any, result: Any, launches: int) -> None:
        """This runs for every launch, so it only counts."""
        if self.stacks and type(result) is Tensor:
            self.stacks.note_result(result)
        if self._calls is None:
            self.products_outside += _name_of(func) in _PRODUCTS
            return
        key = [launches, func, bool(kwargs) and kwargs.get("is_causal") is True]
        if args and type(args[0]) in (list, tuple):
            args = args[0]
        if not isinstance(result, Tensor):
            result = result[0] if isinstance(result, tuple) and result else args and args[0]
        if isinstance(result, Tensor):
            for value in (*args, *kwargs.values(), result) if kwargs else (*args, result):
                # A failing isinstance is slow for a class with a metaclass.
                if type(value) not in _NUMBERS and isinstance(value, Tensor):
                    key.append((value.shape, value.dtype, value.is_contiguous(), value.is_cuda))
            self._calls[tuple(key)] += 1

    def note_read(self, result: Any) -> None:
        """A large copy to the host is no launch, but it has no price either."""
        if self._calls is not None and isinstance(result, Tensor) and not result.is_cuda:
            self._began -= result.numel() > _FEW_ELEMENTS

    def end(self, phase: str) -> None:
        if self._calls is not None:
            self._unsent.setdefault(phase, collections.Counter()).update(self._calls)
            self._launches[phase] += self._counters[0] - self._began
            self._calls = None

    def take(self, device: int) -> list[dict[str, Any]]:
        """What was recorded since the last time."""
        has_bf16 = torch.cuda.get_device_capability(device)[0] >= 8
        calls = []
        for phase, counts in self._unsent.items():
            unpriced = self._launches.pop(phase, 0)
            for (launches, *key), times in counts.items():
                name = _name_of(key[0])
                if operator := _operator(name, key, launches, has_bf16):
                    call = {"phase": phase, "name": name, "times": times, "launches": launches}
                    calls.append(call | operator)
                    unpriced -= times * launches
            calls.append({"phase": phase, "unpriced": max(0, unpriced)})
        self._unsent = {}
        return calls

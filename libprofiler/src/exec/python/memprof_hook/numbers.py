"""Rewrites a call that reads known integers from the device into one that reads nothing."""

from typing import Any

import torch

from .shadows import Shadows, rebuilt, tensors_in

Call = tuple[Any, Any, dict[str, Any]]
_PLAIN = {int, type(None), type(...)}


def _is_plain_index(index: Any) -> bool:
    for item in index if type(index) is tuple else (index,):
        if type(item) is not slice:
            if type(item) not in _PLAIN:
                return False
        elif not _PLAIN.issuperset((type(item.start), type(item.stop), type(item.step))):
            return False
    return True


def known_scalars(value: Any, shadows: Shadows) -> Any:
    """`value` with a number in place of each known scalar on the device, or `value` itself."""
    if _is_plain_index(value) or not any(t.dim() == 0 and t.is_cuda for t in tensors_in(value)):
        return value
    replaced = []

    def number(item: Any) -> Any:
        if not (isinstance(item, torch.Tensor) and item.dim() == 0 and shadows.knows(item)):
            return item
        replaced.append(item)
        return shadows.of(item).item()

    with torch._C.DisableTorchFunction():
        result = rebuilt(value, number)
    return result if replaced else value


def without_reads(
    func: Any, name: str, args: Any, kwargs: dict[str, Any], shadows: Shadows
) -> Call | None:
    """None if nothing that the call read can be given to it in another way."""

    def is_known(item: Any) -> bool:
        return isinstance(item, torch.Tensor) and item.is_cuda and shadows.knows(item)

    def is_mask(item: Any) -> bool:
        return is_known(item) and item.dtype is torch.bool and item.dim() > 0

    def indices(mask: Any) -> tuple[Any, ...]:
        places = shadows.of(mask).nonzero()
        on_device = places.to(mask.device)
        shadows.assign(on_device, places)
        return tuple(on_device.unbind(1))

    if name in ("__getitem__", "__setitem__"):
        index = args[1] if type(args[1]) is tuple else (args[1],)
        if not any(map(is_mask, index)):
            return None
        index = sum((indices(item) if is_mask(item) else (item,) for item in index), ())
        return func, (args[0], index, *args[2:]), kwargs
    if name == "masked_select" and len(args) == 2 and is_mask(args[1]):
        values, mask = torch.broadcast_tensors(*args)
        return torch.Tensor.__getitem__, (values, indices(mask)), {}
    if name == "repeat_interleave" and len(args) > 1 and is_known(args[1]):
        if args[1].numel() == 1:
            return func, (args[0], shadows.of(args[1]).item(), *args[2:]), kwargs
        return func, args, kwargs | {"output_size": int(shadows.of(args[1]).sum())}
    if name == "resize_" and len(args) == 2 and is_known(args[1]):
        return func, (args[0], shadows.of(args[1]).item()), kwargs
    # A method's first argument must stay a tensor.
    start = 1 if hasattr(torch.Tensor, name) or name.startswith("__") else 0
    rest = args[start:], kwargs
    numbers = known_scalars(rest, shadows)
    return None if numbers is rest else (func, (*args[:start], *numbers[0]), numbers[1])

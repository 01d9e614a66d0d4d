"""torch's Python interface: what a tensor says of its device, and how it gets on and off it."""

import threading

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from simulated_gpu.arithmetic import GpuGenerator
from simulated_gpu.operators import Operators
from simulated_gpu.places import DEVICE, Place, on_gpu, place_named, place_of, put, tensors_in
from simulated_gpu.rules import wait_for_device
from simulated_gpu.shortcuts import is_plain, plain_backward

#: A tensor's attributes on the device.
ATTRIBUTES = {"device": DEVICE, "is_cuda": True, "is_cpu": False}
#: Calls that no rule concerns.
UNCHECKED = {"__len__", "__reduce_ex__", "__repr__", "__set__", "_parse_to", "dim", "size"}
TRANSFERS = {"cpu", "cuda", "to", "type_as"}
#: These make a tensor from data that may be anywhere.
CONSTRUCTORS = {"as_tensor", "asarray", "new_tensor", "tensor"}
#: These may reach the device through a graph, whatever their arguments.
BACKWARD = {"backward", "grad"}
#: One thread at a time uses the device, as it borrows the CPU's random stream.
_turn = threading.RLock()


class Calls(TorchFunctionMode):
    """Within these methods, torch does not call them again, and so shows its CPU tensors."""

    active = True

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        if not self.active or name in UNCHECKED:
            return function(*args, **kwargs)
        if name == "__get__":
            attribute = getattr(function.__self__, "__name__", "")
            if attribute in ATTRIBUTES and on_gpu(args[0]):
                return ATTRIBUTES[attribute]
            return function(*args, **kwargs)
        if name in TRANSFERS:
            return _transfer(name, *args, **kwargs)
        if name in CONSTRUCTORS:
            return _construct(function, args, kwargs)

        placed = [on_gpu(tensor) for tensor in tensors_in(args, kwargs)]
        if placed and all(placed) and is_plain(name, args, kwargs):
            return put(function(*args, **kwargs), Place.GPU)
        if name in BACKWARD and (backward := plain_backward(function, args, kwargs)):
            return backward()
        return _call(name, function, args, kwargs, any(placed))


def _call(name, function, args, kwargs, uses_gpu):
    """Any other call. If it may involve the device, its operators are watched."""
    asked = None if kwargs.get("device") is None else place_named(kwargs["device"])
    _check_generator(kwargs.get("generator"), asked is Place.GPU if asked else uses_gpu)
    if asked is Place.GPU:
        kwargs = kwargs | {"device": "cpu"}
    elif not uses_gpu and name not in BACKWARD:
        return function(*args, **kwargs)
    if name in WHOLE_CALLS:
        return WHOLE_CALLS[name](function, *args, **kwargs)
    with _turn, Operators():
        result = function(*args, **kwargs)
    for tensor in tensors_in(result):
        if asked or (uses_gpu and place_of(tensor) is Place.EITHER):
            put(tensor, asked or Place.GPU)
    return result


def _check_generator(generator, draws_on_gpu):
    if generator is not None and isinstance(generator, GpuGenerator) != draws_on_gpu:
        wanted, found = ("cuda", "cpu") if draws_on_gpu else ("cpu", "cuda")
        raise RuntimeError(f"Expected a '{wanted}' device type for generator but found '{found}'")


class _Copy(torch.autograd.Function):
    """A copy in another place, whose gradient goes back."""

    @staticmethod
    def forward(context, tensor, place):
        context.origin = place_of(tensor)
        return put(tensor.clone(), place)

    @staticmethod
    def backward(context, gradient):
        return put(gradient.clone(), context.origin), None


def _moved(tensor, place, non_blocking=False):
    if on_gpu(tensor) == (place is Place.GPU):
        return tensor
    if not non_blocking:
        wait_for_device("a copy between host and device")
    return _Copy.apply(tensor, place)


def _transfer(name, tensor, /, *args, **options):
    """``tensor.to(...)``, in any of its forms."""
    device = name if name in ("cpu", "cuda") else None
    device = options.pop("device", None) or device
    flags = ["non_blocking", "copy"]
    for value in args:
        if isinstance(value, Tensor):
            device, options["dtype"] = DEVICE if on_gpu(value) else value.device, value.dtype
        elif isinstance(value, torch.dtype):
            options["dtype"] = value
        elif isinstance(value, bool):
            options[flags.pop(0)] = value
        elif value is not None:
            device = value
    place = place_of(tensor) if device is None else place_named(device)
    if place is None:
        return tensor.to(device, **options)
    converted = tensor.to(None if device is None else "cpu", **options)
    if converted is not tensor:
        put(converted, place_of(tensor))
    return _moved(converted, place, options.get("non_blocking", False))


def _construct(function, args, kwargs):
    """The result is on the named device, or else on that of a tensor that it is made from."""
    source = args[0] if args and isinstance(args[0], Tensor) else None
    if kwargs.get("device") is not None:
        place = place_named(kwargs["device"])
    else:
        place = Place.GPU if source is not None and on_gpu(source) else None
    if place is None:
        return function(*args, **kwargs)
    made = function(*args, **kwargs | {"device": "cpu"})
    if source is not None and function.__name__ != "new_tensor":
        put(made, place_of(source))
    return _moved(made, place)


def _to_numpy(function, tensor, *args, force=False, **kwargs):
    if not force:
        raise TypeError(
            "can't convert cuda:0 device type tensor to numpy. Use Tensor.cpu() to copy the "
            "tensor to host memory first."
        )
    return _moved(tensor.detach(), Place.HOST).numpy()


def _to_list(function, tensor):
    wait_for_device("tolist")
    return function(tensor)


def _deep_copy(function, tensor, memo):
    return put(function(tensor, memo), Place.GPU)


#: Calls on the device that are simulated as a whole, and not operator by operator.
WHOLE_CALLS = {
    "__array__": _to_numpy,
    "__deepcopy__": _deep_copy,
    "get_device": lambda function, tensor: DEVICE.index,
    "numpy": _to_numpy,
    "tolist": _to_list,
}

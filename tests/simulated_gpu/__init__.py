"""A CUDA device for machines that have none. The CPU computes, and CUDA's rules are enforced.

``places`` records which tensors count as on the device. ``calls`` sees each call of torch's Python
interface, and ``operators`` the kernels that it leads to, which must keep the ``rules``.
``shortcuts`` names the calls that cannot break one. ``runtime`` stands in for ``torch.cuda``, and
``plugin`` gives the device to the tests that want it.
"""

from simulated_gpu.runtime import simulated_gpu

__all__ = ["simulated_gpu"]

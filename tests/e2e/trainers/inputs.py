"""Loops whose operators take every kind of argument."""

import importlib

import torch
from loops import Job, batches
from torch.nn import functional


def awkward_arguments():
    job, matrix = Job(), torch.ones(2, 3)
    for batch in batches():
        torch.ones(2, 1, 2, 1, 2, 1, 3).transpose(0, 6).cos()  # above rank 5
        torch.cat([matrix, matrix.t().t(), matrix[:1]])
        torch.cat([matrix] * 31)
        torch._foreach_add([matrix, matrix], [1.5, 2])
        functional.linear(matrix, matrix)  # no bias
        functional.batch_norm(matrix, None, None, training=True)  # undefined tensors
        matrix.sum(dim=[0, -1], keepdim=True, dtype=torch.float64)
        matrix.clamp(min=-3).add(2, alpha=0.25).fill_(True)
        matrix[:, 1:].to(torch.bfloat16).to(torch.complex64).fill_(1 - 2j)
        matrix[torch.tensor([0])].max(dim=1)
        torch.empty(2, dtype=torch.int8, pin_memory=False, memory_format=torch.contiguous_format)
        functional.interpolate(torch.ones(1, 1, 2, 2), scale_factor=(2.0, 1.5))
        functional.gelu(matrix, approximate="tanh")
        functional.conv_transpose2d(
            torch.ones(1, 2, 3, 3), torch.ones(2, 1, 2, 2), None, 2, 1, 1, 2
        )
        matrix.to_sparse().t()
        yield job.train(batch)


def sizes_kept_elsewhere():
    from torch._subclasses.fake_tensor import FakeTensorMode
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    job, mode = Job(), FakeTensorMode(shape_env=ShapeEnv())
    nested = torch.nested.nested_tensor([torch.ones(2, 3), torch.ones(4, 3)])
    symbolic = mode.from_tensor(torch.ones(5, 7), static_shapes=False)
    for batch in batches():
        nested.relu()
        symbolic.view(symbolic.size(1), -1)
        yield job.train(batch)


def heavy_layers():
    """Yields what torch's FLOP counter makes of each kind, forward and backward."""

    def tensors(*shapes):
        return [torch.ones(shape, requires_grad=True) for shape in shapes]

    cases = {
        "conv1d": lambda: functional.conv1d(*tensors((2, 3, 20), (4, 3, 3)), stride=2, dilation=2),
        "conv3d": lambda: functional.conv3d(*tensors((2, 3, 6, 7, 8), (4, 3, 2, 3, 3)), padding=1),
        "unbatched": lambda: functional.conv2d(*tensors((3, 9, 9), (4, 3, 3, 3))),
        "same": lambda: functional.conv2d(*tensors((2, 3, 9, 9), (4, 3, 3, 3)), padding="same"),
        "first layer": lambda: functional.conv2d(torch.ones(2, 3, 9, 9), *tensors((4, 3, 3, 3))),
        "transposed": lambda: functional.conv_transpose2d(
            *tensors((2, 3, 5, 5), (3, 4, 3, 3)), stride=2
        ),
    }
    expected = {}
    for name, case in cases.items():
        with importlib.import_module("torch.utils.flop_counter").FlopCounterMode(
            display=False
        ) as counter:
            case().sum().backward()
        expected[name] = counter.get_total_flops()
    expected["transposed"] = 3 * 2 * (2 * 3 * 5 * 5) * (4 * 3 * 3)  # torch 2.1 overcounts it
    expected["no dense work"] = 0
    cases["attention"] = lambda: functional.scaled_dot_product_attention(
        *tensors(*[(2, 3, 8, 4)] * 3)
    )

    job = Job()
    for batch in batches():
        for name, case in cases.items():
            with torch.profiler.record_function(name):
                case().sum().backward()
        torch.linalg.eigvals(torch.randn(150, 150))
        with torch.profiler.record_function("no dense work"):
            torch.ones(9, 9, device="meta") @ torch.ones(9, 9, device="meta")
            torch.mm(torch.eye(9).to_sparse(), torch.ones(9, 9))
        job.train(batch)
        yield expected


def holding_memory():
    job = Job()
    for batch in batches():
        held = [torch.ones(1 << 20), torch.zeros(1 << 19)]
        del held
        yield job.train(batch)

// A stand-in for libtorch_cpu, for machines that can only be emulated: a few of its symbols.
#pragma once

namespace at
{
// As with the real one, its destructor makes callers provide the room for a result.
// NOLINTBEGIN(misc-non-private-member-variables-in-classes,performance-trivially-destructible)
struct Tensor {
	double value;
	~Tensor();
};
// NOLINTEND(misc-non-private-member-variables-in-classes,performance-trivially-destructible)

namespace _ops
{
struct addmm {
	static Tensor call(const Tensor &self, const Tensor &other);
};

struct mm {
	static Tensor call(const Tensor &self, const Tensor &other);
};

struct sum_dim_IntList {
	static Tensor call(const Tensor &self, bool keepdim); // throws without keepdim
};
} // namespace _ops
} // namespace at

namespace torch::autograd
{
struct Engine {
	at::Tensor execute(const at::Tensor &loss);
};
} // namespace torch::autograd

#include <stdexcept>

#include "torch.h"

extern const char *const SCHEMAS[];
const char *const SCHEMAS[] = {
	"aten::addmm(Tensor self, Tensor other) -> Tensor",
	"aten::mm(Tensor self, Tensor other) -> Tensor",
	"aten::sum.dim_IntList(Tensor self, bool keepdim) -> Tensor",
};

double kernel(double value, double factor)
{
	if (factor == 0)
		throw std::invalid_argument("factor");
	for (int i = 0; i < 1000; i++)
		value = value * 0.999 + factor / (i + 1);
	return value;
}

at::Tensor::~Tensor() = default;

at::Tensor at::_ops::mm::call(const Tensor &self, const Tensor &other)
{
	return {kernel(self.value, other.value) / 7};
}

at::Tensor at::_ops::addmm::call(const Tensor &self, const Tensor &other)
{
	return {mm::call(self, other).value + 1};
}

at::Tensor at::_ops::sum_dim_IntList::call(const Tensor &self, bool keepdim)
{
	return {kernel(self.value, keepdim ? 1 : 0) / 3};
}

at::Tensor torch::autograd::Engine::execute(const at::Tensor &loss)
{
	return {at::_ops::mm::call(loss, loss).value / 5};
}

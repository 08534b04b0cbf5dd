// Repeats one step, in which an operator throws, and ends if its result differs by a bit.
#include <cstdio>
#include <stdexcept>
#include <unistd.h>

#include "torch.h"

static double step()
{
	at::Tensor hidden = at::_ops::addmm::call({0.5}, {0.25});

	try {
		at::_ops::sum_dim_IntList::call(hidden, false);
		return 0;
	} catch (const std::invalid_argument &) {
		at::Tensor loss = at::_ops::sum_dim_IntList::call(hidden, true);

		return torch::autograd::Engine().execute(loss).value;
	}
}

int main()
{
	const double expected = step();

	std::printf("ready %d\n", getpid());
	std::fflush(stdout);
	while (step() == expected)
		usleep(20000);
	return 1;
}

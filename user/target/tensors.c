/*
 * The members before a TensorImpl's sizes change from release to release; those from the sizes on
 * do not. libc10 exports one TensorImpl, the undefined tensor. Its symbol's size therefore places
 * them, and its known contents prove the place.
 */
#include "target/tensors.h"

#include <errno.h>

static bool exports(const struct sites *sites, enum landmark landmark)
{
	return sites->landmarks.symbols[landmark].address;
}

/* In their place are other flags until torch 1.11, and in 1.12 a bit that nothing initializes. */
static uint8_t absent_policy(const struct sites *c10_sites, const struct sites *operator_sites)
{
	if (exports(c10_sites, LANDMARK_SYMBOLIC_SIZES) ||
	    exports(operator_sites, LANDMARK_STD_OPTIONAL))
		return 0;
	return exports(c10_sites, LANDMARK_CONTIGUITY_POLICY) ? POLICY_BITS : POLICY_SYMBOLIC;
}

int tensors_find_layout(const struct process *process, const struct library *c10,
			const struct sites *c10_sites, const struct sites *operator_sites,
			struct tensor_layout *ret)
{
	uint64_t undefined = sites_landmark(c10_sites, c10, LANDMARK_UNDEFINED_TENSOR);
	uint64_t offset = c10_sites->landmarks.symbols[LANDMARK_UNDEFINED_TENSOR].size -
			  sizeof(struct tensor_shape);
	struct tensor_shape shape;

	if (!undefined || offset > UINT8_MAX ||
	    process_read(process, undefined + offset, &shape, sizeof(shape)))
		return -ENOTSUP;
	if (!shape.rank) /* the library is loaded, but its constructors have yet to run */
		return -EAGAIN;
	if (shape.rank != 1 || shape.sizes[0] != 0 || shape.strides[0] != 1 ||
	    shape.storage_offset != 0 || (shape.policy & POLICY_BITS) != POLICY_CUSTOM_STRIDES)
		return -ENOTSUP;
	*ret = (struct tensor_layout){
		.undefined = undefined,
		.sizes_offset = (uint16_t)offset,
		.device_type_byte = !exports(operator_sites, LANDMARK_STD_OPTIONAL),
		.absent_policy = absent_policy(c10_sites, operator_sites),
		.complex_tag = exports(operator_sites, LANDMARK_UNSIGNED_TENSORS) ? 3 : 2,
	};
	return 0;
}

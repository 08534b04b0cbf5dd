#include "timeline/nester.h"

void nester_deinit(struct nester *nester)
{
	vec_free(&nester->ends);
	vec_free(&nester->waiting);
}

static void put_back(struct nester *nester, struct span span)
{
	size_t at = nester->waiting.count;

	vec_push(&nester->waiting, span);
	for (; at > 0 && span_compare(&nester->waiting.items[at - 1], &span) < 0; at--)
		nester->waiting.items[at] = nester->waiting.items[at - 1];
	nester->waiting.items[at] = span;
}

static int take_first(struct nester *nester, struct sorter *sorter, struct span *ret)
{
	if (!nester->has_ahead && !nester->waiting.count)
		return sorter_next(sorter, ret);

	int status = nester->has_ahead ? 1 : sorter_next(sorter, &nester->ahead);

	if (status < 0)
		return status;
	nester->has_ahead = status;
	if (nester->waiting.count &&
	    (!nester->has_ahead || span_compare(vec_last(&nester->waiting), &nester->ahead) < 0)) {
		*ret = nester->waiting.items[--nester->waiting.count];
		return 1;
	}
	*ret = nester->ahead;
	nester->has_ahead = false;
	return status;
}

int nester_next(struct nester *nester, struct sorter *sorter, struct span *ret)
{
	int status = take_first(nester, sorter, ret);

	if (status <= 0)
		return status;
	if (ret->tid != nester->tid)
		nester->ends.count = 0;
	nester->tid = ret->tid;
	while (nester->ends.count && *vec_last(&nester->ends) <= ret->begin_ns)
		nester->ends.count--;
	if (nester->ends.count && *vec_last(&nester->ends) < ret->end_ns)
		put_back(nester, span_split(ret, *vec_last(&nester->ends)));
	ret->depth = (uint32_t)nester->ends.count;
	vec_push(&nester->ends, ret->end_ns);
	return 1;
}

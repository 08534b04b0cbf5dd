#include "target/site_limits.h"

#include "target/arguments.h"

void site_limits_of_markers(const struct sites found[QUERY_COUNT], messages *limits)
{
	const struct sites *markers = &found[QUERY_MARKERS];

	if (!(sites_have(markers, SITE_LABEL_ENTER) ||
	      sites_have(markers, SITE_LABEL_ENTER_OLD_ABI)) ||
	    !sites_have(markers, SITE_LABEL_CONSTRUCT) || !sites_have(markers, SITE_LABEL_END))
		vec_push(limits, xstrdup("labels, and so data loading, optimizer steps and phases: "
					 "this libtorch has no record_function that profbpf knows, "
					 "as before torch 2.0"));
	if (!sites_have(markers, SITE_BACKWARD_EXIT))
		vec_push(limits, xstrdup("backward passes: this libtorch has no autograd engine "
					 "that profbpf knows"));
}

static void describe_inputs(const struct sites *operators, messages *limits)
{
	const char *unknown = NULL, *unsaved = NULL;

	vec_for_each (site, &operators->list) {
		if (site->role != SITE_OPERATOR_ENTER)
			continue;
		if (!site->call.known)
			unknown = names_get(&operators->operators, site->name)->text;
		else if (arguments_float_registers(&site->call) & ~site->floats.saved)
			unsaved = names_get(&operators->operators, site->name)->text;
	}
	if (unknown)
		vec_push(
			limits,
			xasprintf(
				"the inputs of some operators, such as %s: their types are unknown",
				unknown));
	if (unsaved)
		vec_push(limits, xasprintf("the 'float' arguments of some operators, such as %s: "
					   "they stay in registers that BPF cannot read",
					   unsaved));
}

void site_limits_of_operators(const struct sites found[QUERY_COUNT], bool with_inputs,
			      messages *limits)
{
	const struct names *unprobed = &found[QUERY_OPERATORS].unprobed;

	vec_push(limits, xstrdup("custom operators and calls through torch.ops or TorchScript, as "
				 "in compiled models: only the aten:: operators that they call are "
				 "seen (--inject always sees them all)"));
	if (!sites_have(&found[QUERY_CATCH], SITE_CATCH))
		vec_push(limits,
			 xstrdup("the end of operators that throw: no libstdc++ is loaded"));
	if (!sites_have(&found[QUERY_OPERATORS], SITE_NODE_ENTER))
		vec_push(limits, xstrdup("autograd nodes: this libtorch evaluates them in a way "
					 "that profbpf does not know"));
	if (unprobed->list.count)
		vec_push(limits,
			 xasprintf("%zu operators, such as %s: their code could not be followed",
				   unprobed->list.count, names_get(unprobed, 0)->text));
	if (with_inputs)
		describe_inputs(&found[QUERY_OPERATORS], limits);
}

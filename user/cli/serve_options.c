#include "cli/serve_options.h"

#include <errno.h>
#include <pwd.h>

#include "base/log.h"
#include "cli/values.h"

#define MAX_STACK_RATE 100
#define MAX_CAPTURES 64
#define SHORTEST_PERIOD_NS (5 * NS_PER_S)

void serve_options_init(struct serve_options *options)
{
	*options = (struct serve_options){
		.service = {
			.node.stack_rate = 10,
			.store = {"/var/lib/profbpf", UINT64_C(2) << 30,
				  .max_age_ns = NS_PER_S * 7 * 86400},
			.orders = {.max_duration_ns = 60 * NS_PER_S, .max_captures = 2},
			.sampling = {{0.005, .period_ns = 600 * NS_PER_S},
				     .stall_ns = 300 * NS_PER_S},
		}};
	address_parse("9013", &options->http.address);
	address_parse("9012", &options->capture.address);
}

void serve_options_deinit(struct serve_options *options)
{
	vec_free(&options->service.node.excluded_users);
	messages_free(&options->service.node.excluded_cgroups);
	vec_free(&options->allowed);
}

static bool is_off(const char *text)
{
	return strcmp(text, "off") == 0;
}

static int set_port(const char *name, const char *text, struct port_option *port)
{
	port->is_off = is_off(text);
	if (port->is_off || address_parse(text, &port->address))
		return 0;
	return log_error(-EINVAL, "--%s takes ADDRESS:PORT or off, not '%s'", name, text);
}

static int set_time_or_off(const char *name, const char *text, uint64_t *ns)
{
	*ns = 0;
	return is_off(text) ? 0 : value_duration(name, text, ns);
}

static int set_budget(const char *text, double *share)
{
	char *end;

	*share = strtod(text, &end) / 100;
	if (end != text && (strcmp(end, "%") == 0 || (!*end && *share == 0)) && *share >= 0 &&
	    *share <= 1)
		return 0;
	return log_error(-EINVAL,
			 "--budget takes a share from 0%% to 100%%, such as 0.5%%, not '%s'", text);
}

static int add_item(struct serve_options *options, enum option_id id, const char *item)
{
	struct node_options *node = &options->service.node;
	const struct passwd *user = id == OPT_EXCLUDE_USER ? getpwnam(item) : NULL;
	struct network network;

	if (id == OPT_CAPTURE_ALLOW) {
		if (!network_parse(item, &network))
			return log_error(-EINVAL,
					 "--capture-allow takes addresses or networks, such as "
					 "10.0.0.0/8, not '%s'",
					 item);
		vec_push(&options->allowed, network);
	} else if (id == OPT_EXCLUDE_CGROUP) {
		if (item[0] != '/')
			return log_error(-EINVAL,
					 "--exclude-cgroup takes paths as in /proc/PID/cgroup, "
					 "such as /system.slice, not '%s'",
					 item);
		vec_push(&node->excluded_cgroups, xstrdup(item));
	} else {
		if (!user && (!*item || item[strspn(item, "0123456789")] ||
			      strtoull(item, NULL, 10) >= UINT32_MAX))
			return log_error(-EINVAL,
					 "--exclude-user: there is no user '%s'; a uid will do",
					 item);
		vec_push(&node->excluded_users,
			 user ? user->pw_uid : (uid_t)strtoul(item, NULL, 10));
	}
	return 0;
}

static int add_items(struct serve_options *options, enum option_id id, const char *text)
{
	cleanup_free char *copy = xstrdup(text);
	int error = 0;

	for (char *rest = copy, *item; !error && (item = strsep(&rest, ","));)
		error = add_item(options, id, item);
	return error;
}

int serve_options_set(struct serve_options *options, enum option_id id, const char *text)
{
	struct service_options *service = &options->service;
	const char *name = OPTION_SPECS[id].name;
	long number;
	int error = 0;

	switch (id) {
	case OPT_LISTEN:
		return set_port(name, text, &options->http);
	case OPT_CAPTURE_LISTEN:
		return set_port(name, text, &options->capture);
	case OPT_TOKEN_FILE:
		options->token_path = text;
		break;
	case OPT_BUDGET:
		return set_budget(text, &service->sampling.budget.share);
	case OPT_SAMPLE_PERIOD:
		return set_time_or_off(name, text, &service->sampling.budget.period_ns);
	case OPT_DUMP_AFTER:
		return set_time_or_off(name, text, &service->sampling.stall_ns);
	case OPT_STACK_RATE:
		error = value_integer(name, text, 0, MAX_STACK_RATE, &number);
		service->node.stack_rate = (unsigned)number;
		break;
	case OPT_MAX_SIZE:
		return value_size(name, text, &service->store.max_bytes);
	case OPT_MAX_AGE:
		return value_duration(name, text, &service->store.max_age_ns);
	case OPT_MAX_DURATION:
		return value_duration(name, text, &service->orders.max_duration_ns);
	case OPT_MAX_CAPTURES:
		return value_integer(name, text, 1, MAX_CAPTURES, &service->orders.max_captures);
	case OPT_UPLOAD:
		service->upload_url = text;
		service->store.uploads = true;
		return upload_takes(text)
			       ? 0
			       : log_error(-EINVAL, "--upload takes a URL of s3, http or https");
	default:
		return add_items(options, id, text);
	}
	return error;
}

static bool is_exposed(const struct port_option *port)
{
	return !port->is_off && !address_is_loopback(&port->address);
}

int serve_options_check(const struct serve_options *options)
{
	const struct service_options *service = &options->service;
	uint64_t period_ns = service->sampling.budget.period_ns;

	if (is_exposed(&options->http) && !options->token_path)
		return log_error(-EINVAL, "--listen beyond loopback needs --token-file FILE");
	if (is_exposed(&options->capture) && !options->allowed.count)
		return log_error(-EINVAL, "--capture-listen beyond loopback needs --capture-allow "
					  "NETWORK, as TensorBoard sends no credentials");
	if (strstr(service->store.path, "://"))
		return log_error(
			-EINVAL,
			"serve keeps captures in the directory of -o; give a URL to --upload");
	if (period_ns && (period_ns < SHORTEST_PERIOD_NS ||
			  period_ns < 2 * service->sampling.budget.duration_ns))
		return log_error(-EINVAL,
				 "--sample-period must be at least 5s, and twice --duration");
	if (service->orders.plan.duration_ns > service->orders.max_duration_ns)
		return log_error(-EINVAL, "--duration is longer than --max-duration");
	return 0;
}

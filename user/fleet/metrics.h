/* The service's state in Prometheus's text format. docs/metrics.md lists the series. */
#pragma once

#include "fleet/service.h"

void metrics_write(FILE *out, struct service *service);

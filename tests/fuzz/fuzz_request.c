/* The message of a call of ProfilerService/Profile. */
#include "fleet/net/profiler_service.h"
#include "fuzz.h"

FUZZ()
{
	struct profile_request request;

	if (!profile_request_parse((struct protobuf_reader){data, size}, &request) &&
	    request.session.left)
		REQUIRE(request.session.at >= data && request.session.left <= size &&
			request.session.at + request.session.left <= data + size);
	return 0;
}

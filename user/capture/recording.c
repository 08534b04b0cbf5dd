#include "capture/recording.h"

void recording_free(struct recording **recording)
{
	if (!*recording)
		return;
	vec_free(&(*recording)->steps);
	vec_free(&(*recording)->threads);
	free((*recording)->step_rule);
	messages_free(&(*recording)->not_measured);
	messages_free(&(*recording)->warnings);
	free(*recording);
	*recording = NULL;
}

/* A timeline's tracks in a Chrome trace. */
#pragma once

#include "output/chrome_events.h"

void chrome_tracks_write(struct chrome_events *events);

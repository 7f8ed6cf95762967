/*
 * What a worker does when its loop wakes it.
 *
 * It goes in rounds, each of them bounded: a batch of events, whose small messages move at once;
 * the dials of earlier arrivals; a ration of bulk, in turns; and a few new clients. So a small
 * request waits at most for one ration of other people's bulk and one pause (policy/pace.h).
 *
 * All of it runs on the worker's thread.
 */
#pragma once

#include "proxy/worker.h"

void rounds_prepare(struct worker *worker);
/* One round, and for a few milliseconds more of them while there is traffic. */
void rounds_run(struct worker *worker);
/* Whether another round is due even without an event. */
bool rounds_have_work(const struct worker *worker);

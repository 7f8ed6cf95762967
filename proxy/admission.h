/* Takes clients from the listener, and refuses those that there is no room for. On a worker. */
#pragma once

#include "proxy/worker.h"

/* Once a round. `clients_wait` is whether the listener was among its events. */
void admission_run(struct worker *worker, bool clients_wait);
/* Takes all who wait at a listener that is about to close. */
void admission_drain(struct worker *worker, struct entrance *entrance);
/* Listens again after a shortage. */
void admission_retry(struct worker *worker);

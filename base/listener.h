#pragma once

#include "base/address.h"

/* A listening, non-blocking TCP socket. With no address it takes both families, if there are two.
 */
int listener_open(const struct endpoint *endpoint, int backlog);

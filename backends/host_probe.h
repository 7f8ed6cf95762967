/* Tells a host that has lost its power or its network from a server that is only slow. Pure. */
#pragma once

#include "base/settings.h"

/* A host that is silent for no longer is never found dead. */
#define HOST_PROBE_LEAST_SILENCE SECONDS(1)

enum host_probe_phase { PROBE_IDLE, PROBE_TESTING_NETWORK, PROBE_WAITING };

/* Zeroed, it is idle. */
struct host_probe {
    enum host_probe_phase phase;
    unsigned step;       /* within the phase */
    bool network_works;  /* a reference has answered late in PROBE_WAITING */
    msec_t heard_at;     /* the host's last sign of life */
    msec_t began_at;     /* of the round */
    msec_t next_step_at; /* or while idle, the earliest for another round */
};

/* What has come back since the last step. */
struct probe_answers {
    bool askable;    /* a keepalive can reach the host, and no ping has failed on this one */
    msec_t heard_at; /* on an open connection or by a ping; 0 if not at all */
    bool reference_answered;
};

/* A ping is a SYN, and a reference is a backend on another host. */
struct probe_actions {
    bool keepalive, ping, ping_reference;
    bool ended; /* the pings that are out mean nothing any more */
    bool dead;
};

/* Whether the settings leave room for so early a verdict. */
bool host_probe_is_allowed(const struct health_settings *settings);
msec_t host_probe_deadline(const struct host_probe *probe, const struct health_settings *settings);
/* At the deadline. */
struct probe_actions host_probe_step(struct host_probe *probe,
                                     const struct health_settings *settings,
                                     const struct probe_answers *answers, msec_t now);

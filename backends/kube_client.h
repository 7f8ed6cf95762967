/*
 * The link to Kubernetes: the kubeconfig, the forward proxy, discovery and the servers' metrics.
 * It lives on the daemon's loop.
 */
#pragma once

#include "backends/checker.h"
#include "backends/sources.h"

struct kube_client;

/* What it points to is borrowed. */
struct kube_client_options {
    uv_loop_t *loop;
    struct sources *sources; /* gets what discovery finds */
    struct pool *pool;       /* gets the standby and the overload */
    struct checker *checker; /* borrows the credentials and the forward proxy, so free it too */
    /* Asks for kube_client_update. It may run inside libcurl, so it only takes a note. */
    task_fn changed;
    void *context;
};

/* It does nothing before kube_client_commit. */
int kube_client_new(struct kube_client **client, const struct kube_client_options *options,
                    struct error *error);
void kube_client_free(struct kube_client *client);

/* Reads the forward proxy that the spec and the environment ask for. It needs no cancelling. */
int kube_client_prepare(struct kube_client *client, const struct spec *spec, struct error *error);
/* With `moved`, what was being followed may belong to another cluster. */
void kube_client_commit(struct kube_client *client, bool moved);

/* Call it after sources_decide. `holds_vip`: this node is the one to read the servers' metrics. */
int kube_client_update(struct kube_client *client, bool holds_vip);

/* The forward proxy that `spec` would use; -EINPROGRESS while `resolver` waits for its name. */
int kube_client_preview_tunnel(struct tunnel *tunnel, const struct spec *spec,
                               struct resolver *resolver, struct error *error);

/* NULL until a kubeconfig has been read. */
const struct credentials *kube_client_credentials(const struct kube_client *client);
const struct tunnel *kube_client_tunnel(const struct kube_client *client);
/* NULL without memory. */
json_t *kube_client_describe(const struct kube_client *client);

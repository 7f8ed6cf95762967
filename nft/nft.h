/*
 * cplb's nftables rules: say what should hold, and a thread of its own keeps the kernel so.
 *
 * A transaction can wait for seconds behind another program's, which is why no caller makes one.
 * Requests merge, a failed transaction is retried with the newest state, and whatever another
 * program removes or changes is put back. The redirect applies wherever a VIP is a local address,
 * so taking a VIP needs no transaction, and the redirect ends with the address.
 */
#pragma once

#include "base/fd_store.h"
#include "base/loop.h"
#include "nft/steering.h"

struct nft;

bool nft_settings_equal(const struct nft_settings *a, const struct nft_settings *b);

/*
 * It starts out paused. `saved` is from nft_save, or NULL. `progress` is sent after each pass, and
 * must outlive this. The kernel is asked to tie the tables to this process, unless it is too old
 * for that, they are to outlast it, or CPLB_SHARED_TABLES is set in the environment.
 */
int nft_new(struct nft **nft, const json_t *saved, struct async *progress, struct error *error);
/* Removes the tables. Like nft_abandon, it waits for a transaction that is under way. */
void nft_free(struct nft *nft);
/* Leaves the tables to whoever holds the saved state. */
void nft_abandon(struct nft *nft);
/* Waits up to `limit`, which may be NEVER, for the outcome of all requests so far. */
int nft_wait(struct nft *nft, msec_t limit, struct error *error);

/* The rest never waits: it takes a lock that is held only to copy a request or an outcome. */

/* The requests. The first two are cheap if nothing changed. */
void nft_set_settings(struct nft *nft, const struct nft_settings *settings);
int nft_set_vips(struct nft *nft, const struct nft_vip *vips, size_t count);
/* Packets of a flow that this node does not serve go to the neighbour `via`; NULL ends that. */
int nft_forward(struct nft *nft, const struct flow *flow, const struct ip *via);
/* While more forwards are to come, packets of unknown connections are dropped and not reset. */
void nft_set_loading(struct nft *nft, bool loading);
/* Takes it over. It counts while the settings have `spread`. */
void nft_set_steering(struct nft *nft, struct nft_steering *steering);

/* False once an optional redirect has been given up. */
bool nft_redirects(struct nft *nft);
/* Stands for all requests so far. */
uint64_t nft_serial(struct nft *nft);
/*
 * -EINPROGRESS until those requests have been tried, then whether the redirect is in the kernel. Of
 * a long list of forwards only the first part counts: while the rest loads, nothing is reset.
 */
int nft_outcome(struct nft *nft, uint64_t serial, struct error *error);
/* The same for the table that forwards that family, with all of its forwards. */
int nft_forwarding_outcome(struct nft *nft, uint64_t serial, int family);
/* -EINPROGRESS until the last steering has been tried, and then whether it is in the kernel. */
int nft_steering_outcome(struct nft *nft);
/* 0, or why the redirect has been out of the kernel for more than a moment. */
int nft_check(struct nft *nft, struct error *error);

/* Begins no further pass. -EINPROGRESS while one is under way: ask again after `progress`. */
int nft_pause(struct nft *nft, struct error *error);
void nft_resume(struct nft *nft);
/* After nft_pause has succeeded. */
json_t *nft_save(struct nft *nft, struct fd_store *fd_store);

/* Removes the tables of a dead daemon, and returns how many there were. `removed` is NULL, or a
 * list for their names. */
int nft_clean_up(json_t **removed, struct error *error);
/* The same for the fence, which must stand for as long as a VIP does. */
int nft_clean_up_fence(json_t **removed, struct error *error);
/* Has the kernel check the redirect without applying it. -EPERM while a daemon owns the table. */
int nft_dry_run(struct error *error);
